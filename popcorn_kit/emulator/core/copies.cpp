// Asynchronous copies. The bytes move at once, and observers learn by which path.
#include "cluster.h"
#include "numbers.h"

namespace emu {

static void require_alignment(WarpState& w, u32 lane, Access access, u64 address, u32 alignment) {
  access.size = alignment;
  if (address % alignment) throw access_fault(w, lane, MISALIGNED, access, address);
}

// The accesses of one lane's copy.
struct Copier {
  WarpState& w;
  u32 lane;
  Path path;
  u32 barrier = 0;

  const char* read(Space space, u64 address, u32 size) const {
    return locate_range(w, 1u << lane, {space, READ, size, path, barrier}, address);
  }

  void write(Space space, u64 address, const void* bytes, u32 size) const {
    memmove(locate_range(w, 1u << lane, {space, WRITE, size, path, barrier}, address, bytes), bytes,
            size);
  }
};

void copy_async(Warp& warp, u32 mask, u32 size, const u64* to, const u64* from,
                const u32* source_sizes) {
  WarpState& w = state(warp);
  alignas(64) char bytes[LANES * 16];
  char* places[LANES];
  u32 whole = 0;
  FOR_LANES(lane, mask) {
    const u32 count = source_sizes[lane];
    whole |= u32(count >= size) << lane;
    if (count < size) memset(bytes + lane * size, 0, size);
    if (count >= size || !count) continue;
    require_alignment(w, lane, {GLOBAL, READ}, from[lane], size);
    memcpy(bytes + lane * size, Copier{w, lane, COPY}.read(GLOBAL, from[lane], count), count);
  }
  if (whole) locate_lanes(w, whole, {GLOBAL, READ, size, COPY}, from, nullptr, places);
  FOR_LANES(lane, whole) copy_small(bytes + lane * size, places[lane], size);
  locate_lanes(w, mask, {SHARED, WRITE, size, COPY}, to, bytes, places);
  FOR_LANES(lane, mask) copy_small(places[lane], bytes + lane * size, size);
}

void commit_group(Warp& w, u32 mask, Queue queue) {
  tell(state(w), &Observer::commits, mask, queue);
}

void wait_group(Warp& w, u32 mask, Queue queue, u32 left_pending) {
  if (left_pending >= MAX_PENDING_GROUPS) unsupported(w, lowest_bit(mask), "32 pending groups");
  tell(state(w), &Observer::waits_for_groups, mask, queue, left_pending);
}

void read_matrix_rows(Warp& w, const u32* addresses, u32 count, void* rows) {
  for (u32 first = 0; first < count; first += LANES) {
    const u32 lanes = std::min(count - first, LANES);
    alignas(64) u64 wide[LANES] = {};
    char* places[LANES];
    for (u32 i = 0; i < lanes; i++) wide[i] = addresses[first + i] + (w.block->rank << RANK_SHIFT);
    locate_lanes(w, ALL >> (LANES - lanes), {SHARED, READ, 16, MATRIX}, wide, nullptr, places);
    for (u32 i = 0; i < lanes; i++)
      memcpy(static_cast<char*>(rows) + 16 * (first + i), places[i], 16);
  }
}

// Calls `move(copier, to)` for each block that the transfer goes to.
template <class Move>
static void transfer(Copier copier, u32 to, u32 size, u32 ranks, Move move) {
  const auto deliver = [&](u32 to, u32 barrier) {
    move(Copier{copier.w, copier.lane, copier.path, barrier}, to);
    finish_transfer(copier.w, copier.lane, copier.path, barrier, size);
  };
  if (!ranks) deliver(to, copier.barrier);
  FOR_LANES(rank, ranks) {
    const u32 block = rank << RANK_SHIFT;
    deliver(block | (to & OFFSET_MASK), block | (copier.barrier & OFFSET_MASK));
  }
}

// A bulk copy's work depends on its size, which is known only at run time.
static void count_bulk(WarpState& w, u64 size) {
  constexpr u64 BYTES_PER_UNIT_OF_WORK = 2;
  w.cluster->work += size / BYTES_PER_UNIT_OF_WORK;
  if (Counts* counts = w.cluster->launch.counts)
    counts[w.pc].global_bytes += size, counts[w.pc].shared_bytes += size;
}

void copy_bulk_in(Warp& warp, u32 lane, u32 to, Space space, u64 from, u32 size, u32 barrier,
                  u32 ranks) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, WRITE}, to, 16);
  require_alignment(w, lane, {space, READ}, from, 16);
  require_alignment(w, lane, {space, READ}, from + size, 16);
  if (!size) return;
  transfer({w, lane, TRANSFER, barrier}, to, size, ranks, [&](const Copier& copier, u32 to) {
    copier.write(SHARED, to, copier.read(space, from, size), size);
  });
  count_bulk(w, size);
}

void copy_bulk_out(Warp& warp, u32 lane, u64 to, u32 from, u32 size) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, READ}, from, 16);
  require_alignment(w, lane, {GLOBAL, WRITE}, to, 16);
  require_alignment(w, lane, {GLOBAL, WRITE}, to + size, 16);
  if (!size) return;
  const Copier copier{w, lane, BULK};
  copier.write(GLOBAL, to, copier.read(SHARED, from, size), size);
  count_bulk(w, size);
}

void store_async(Warp& warp, u32 lane, u32 to, const void* value, u32 size, u32 barrier) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, WRITE}, to, size);
  transfer({w, lane, ASYNC_STORE, barrier}, to, size, 0,
           [&](const Copier& copier, u32 to) { copier.write(SHARED, to, value, size); });
}

static TensorMap read_map(WarpState& w, u32 lane, u64 address) {
  if (const Space space = space_of(address); space != GLOBAL)
    throw access_fault(w, lane, MAP_IN_WRONG_SPACE, {space, READ}, address);
  return read<TensorMap>(Copier{w, lane, TENSOR_MAP}.read(GLOBAL, address, sizeof(TensorMap)));
}

static u32 element_bytes(u8 type) {
  switch (type) {
    case UINT8: return 1;
    case UINT16:
    case FLOAT16:
    case BFLOAT16: return 2;
    case UINT64:
    case INT64:
    case FLOAT64: return 8;
    default: return 4;
  }
}

// The box that a tensor copy moves. In shared memory its rows follow each other, swizzled.
struct Box {
  static constexpr u32 MAX_ROW_BYTES = 256 * 8;
  const TensorMap map;
  const s32* corner;
  u32 element, row_bytes, rows = 1;

  Box(WarpState& w, u32 lane, u64 address, const s32* corner, u32 shared)
      : map(read_map(w, lane, address)), corner(corner) {
    require_alignment(w, lane, {GLOBAL, READ}, address, 64);
    require_alignment(w, lane, {SHARED, WRITE}, shared, 128);
    if (map.last_axis > 4 || !map.address) trap(w, lane, 0);
    if (map.type > TFLOAT32_FTZ || map.interleave || map.swizzle > SWIZZLE_128B)
      unsupported(w, lane, "a tensor map with packed or interleaved elements");
    element = element_bytes(map.type), row_bytes = map.box[0] * element;
    if (row_bytes > MAX_ROW_BYTES || row_bytes % 16) trap(w, lane, 0);
    for (u32 axis = 0; axis <= map.last_axis; axis++) {
      if (map.steps[axis] != 1) unsupported(w, lane, "a tensor map with element strides");
      if (axis) rows *= map.box[axis];
    }
    if (map.swizzle && row_bytes != 16u << map.swizzle)
      unsupported(w, lane, "a tensor map whose rows are shorter than its swizzle");
    require_alignment(w, lane, {GLOBAL, READ}, map.address + s64(corner[0]) * element, 16);
    count_bulk(w, rows * row_bytes);
  }

  // Calls `move(shared address, global address, first, end)` for each row of the box. Its bytes
  // from `first` to `end` lie inside the tensor, and start at the global address.
  template <class Move>
  void each_row(u32 shared, Move move) const {
    const s64 left = s64(corner[0]) * element;
    const u32 first = std::clamp<s64>(-left, 0, row_bytes);
    const u32 end = std::clamp<s64>(s64(map.dimensions[0]) * element - left, first, row_bytes);
    for (u32 row = 0; row < rows; row++, shared += row_bytes) {
      u64 start = map.address + left + first;
      bool is_inside = true;
      for (u32 axis = 1, rest = row; axis <= map.last_axis; rest /= map.box[axis++]) {
        const s64 index = s64(corner[axis]) + rest % map.box[axis];
        is_inside &= u64(index) < map.dimensions[axis];
        start += index * map.strides[axis - 1];
      }
      move(shared, start, first, is_inside ? end : first);
    }
  }

  // The swizzle swaps chunks within a row, so it is its own inverse.
  void swizzle_row(char* to, const char* from, u32 shared) const {
    for (u32 done = 0; done < row_bytes; done += 16)
      memcpy(to + (swizzled(shared + done, 16 << map.swizzle) - shared), from + done, 16);
  }
};

void copy_tensor_in(Warp& warp, u32 lane, u32 to, u64 map, const s32* corner, u32 barrier,
                    u32 ranks) {
  WarpState& w = state(warp);
  const Box box(w, lane, map, corner, to);
  transfer({w, lane, TRANSFER, barrier}, to, box.rows * box.row_bytes, ranks,
           [&](const Copier& copier, u32 to) {
             box.each_row(to, [&](u32 shared, u64 global, u32 first, u32 end) {
               alignas(64) char row[Box::MAX_ROW_BYTES], swizzled[Box::MAX_ROW_BYTES];
               if (end - first < box.row_bytes)
                 memset(row, box.map.fills_nan ? 0xff : 0, box.row_bytes);
               if (first < end)
                 memcpy(row + first, copier.read(GLOBAL, global, end - first), end - first);
               if (box.map.type == TFLOAT32 || box.map.type == TFLOAT32_FTZ)
                 for (u32* word = (u32*)row; word < (u32*)(row + box.row_bytes); word++)
                   *word = round_to<tf32>(as<f32>(*word)).bits << tf32::PADDING;
               box.swizzle_row(swizzled, row, shared);
               copier.write(SHARED, shared, swizzled, box.row_bytes);
             });
           });
}

void copy_tensor_out(Warp& warp, u32 lane, u64 map, const s32* corner, u32 from) {
  const Copier copier{state(warp), lane, BULK};
  const Box box(copier.w, lane, map, corner, from);
  box.each_row(from, [&](u32 shared, u64 global, u32 first, u32 end) {
    if (first == end) return;
    alignas(64) char row[Box::MAX_ROW_BYTES];
    box.swizzle_row(row, copier.read(SHARED, shared, box.row_bytes), shared);
    // Where a row ends inside 16 bytes, the hardware still writes them all.
    copier.write(GLOBAL, global, row + first, (end - first + 15) & -16);
  });
}

}  // namespace emu
