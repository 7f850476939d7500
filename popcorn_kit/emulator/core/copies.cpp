// Asynchronous copies. The bytes move at once, but are stamped by an agent of their own, so an
// access that has not waited for the copy is a race.
#include "cluster.h"
#include "numbers.h"

namespace emu {

static void require_alignment(WarpState& w, u32 lane, Access access, u64 address, u32 alignment) {
  access.size = alignment;
  if (address % alignment) throw access_fault(w, lane, MISALIGNED, access, address);
}

static void write_shared(WarpState& w, u32 lane, u32 agent, u32 to, const void* from, u32 size) {
  const char* bytes = static_cast<const char*>(from);
  copy_small(access_shared(w, lane, agent, {SHARED, WRITE, size}, to, bytes), bytes, size);
}

static const char* source_in_shared(WarpState& w, u32 lane, u32 agent, u32 from, u32 size) {
  return access_shared(w, lane, agent, {SHARED, READ, size}, from, nullptr);
}

void copy_async(Warp& warp, u32 mask, u32 size, const u64* to, const u64* from,
                const u32* source_sizes) {
  WarpState& w = state(warp);
  u32 reading = 0;
  FOR_LANES(lane, mask) {
    char bytes[16] = {};
    if (const u32 read = std::min(source_sizes[lane], size)) {
      require_alignment(w, lane, {GLOBAL, READ}, from[lane], size);
      copy_small(bytes, locate_global(w, lane, {GLOBAL, READ, read}, from[lane]), read);
      reading |= 1u << lane;
    }
    require_alignment(w, lane, {SHARED, WRITE}, to[lane], size);
    write_shared(w, lane, queue_agent(w, COPIES), to[lane], bytes, size);
  }
  if (!w.cluster->counts) return;
  count_access(w, reading, {GLOBAL, READ, size}, from);
  count_access(w, mask, {SHARED, WRITE, size}, to);
}

void commit_group(Warp& warp, u32 mask, Queue which) {
  WarpState& w = state(warp);
  CommitGroups& queue = w.queues[which];
  const u32 agent = queue_agent(w, which);
  FOR_LANES(lane, mask) {
    queue.clocks[lane][queue.count[lane]++ % queue.KEPT] = w.cluster->now[agent];
  }
  tick(*w.cluster, agent);
}

void wait_group(Warp& warp, u32 mask, Queue which, u32 left_pending) {
  WarpState& w = state(warp);
  if (left_pending >= CommitGroups::KEPT) unsupported(w, lowest_bit(mask), "32 pending groups");
  if (w.known.empty()) return;
  const CommitGroups& queue = w.queues[which];
  u32& known = w.known[queue_agent(w, which)];
  FOR_LANES(lane, mask) {
    if (queue.count[lane] > left_pending)
      known =
          std::max(known, queue.clocks[lane][(queue.count[lane] - 1 - left_pending) % queue.KEPT]);
  }
}

void read_matrix_rows(Warp& warp, const u32* addresses, u32 count, void* rows) {
  WarpState& w = state(warp);
  const u32 agent = queue_agent(w, MATRICES);
  for (u32 row = 0; row < count; row++)
    memcpy(static_cast<char*>(rows) + 16 * row, source_in_shared(w, 0, agent, addresses[row], 16),
           16);
}

// Calls `write(to, agent)` for each block that the transfer goes to.
template <class Write>
static void transfer(WarpState& w, u32 lane, u32 to, u32 size, u32 barrier, u32 ranks,
                     Write write) {
  const auto deliver = [&](u32 to, u32 barrier) {
    write(to, start_transfer(w, lane, barrier));
    finish_transfer(w, lane, barrier, size);
  };
  if (!ranks) deliver(to, barrier);
  FOR_LANES(rank, ranks) {
    const u32 block = (rank + 1) << RANK_SHIFT;
    deliver(block | (to & OFFSET_MASK), block | (barrier & OFFSET_MASK));
  }
}

// A bulk copy's work depends on its size, which is known only at run time.
static void count_bulk(WarpState& w, u64 size) {
  constexpr u64 BYTES_PER_UNIT_OF_WORK = 2;
  w.cluster->work += size / BYTES_PER_UNIT_OF_WORK;
  if (Counts* counts = w.cluster->counts)
    counts[w.pc].global_bytes += size, counts[w.pc].shared_bytes += size;
}

void copy_bulk_in(Warp& warp, u32 lane, u32 to, Space space, u64 from, u32 size, u32 barrier,
                  u32 ranks) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, WRITE}, to, 16);
  require_alignment(w, lane, {space, READ}, from, 16);
  require_alignment(w, lane, {space, READ}, from + size, 16);
  if (!size) return;
  const char* bytes = locate_bytes(w, lane, space, from, size);
  transfer(w, lane, to, size, barrier, ranks,
           [&](u32 to, u32 agent) { write_shared(w, lane, agent, to, bytes, size); });
  count_bulk(w, size);
}

void copy_bulk_out(Warp& warp, u32 lane, u64 to, u32 from, u32 size) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, READ}, from, 16);
  require_alignment(w, lane, {GLOBAL, WRITE}, to, 16);
  require_alignment(w, lane, {GLOBAL, WRITE}, to + size, 16);
  if (!size) return;
  const char* bytes = source_in_shared(w, lane, queue_agent(w, BULK_COPIES), from, size);
  memcpy(locate_global(w, lane, {GLOBAL, WRITE, size}, to), bytes, size);
  w.wrote_global = true;
  count_bulk(w, size);
}

void store_async(Warp& warp, u32 lane, u32 to, const void* value, u32 size, u32 barrier) {
  WarpState& w = state(warp);
  require_alignment(w, lane, {SHARED, WRITE}, to, size);
  transfer(w, lane, to, size, barrier, 0,
           [&](u32 to, u32 agent) { write_shared(w, lane, agent, to, value, size); });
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
  WarpState& w;
  const u32 lane;
  const TensorMap map;
  const s32* corner;
  u32 element, row_bytes, rows = 1;

  Box(WarpState& w, u32 lane, u64 address, const s32* corner, u32 shared)
      : w(w),
        lane(lane),
        map(read<TensorMap>(locate_bytes(w, lane, GENERIC, address, sizeof(TensorMap)))),
        corner(corner) {
    require_alignment(w, lane, {GLOBAL, READ}, address, 64);
    require_alignment(w, lane, {SHARED, WRITE}, shared, 128);
    if (map.last_axis > 4 || !map.address) trap(w, lane, 0);
    if (map.type > TFLOAT32_FTZ || map.interleave || map.swizzle > SWIZZLE_128B)
      unsupported(w, lane, "a tensor map with packed or interleaved elements");
    element = element_bytes(map.type), row_bytes = map.box[0] * element;
    for (u32 axis = 0; axis <= map.last_axis; axis++) {
      if (map.steps[axis] != 1) unsupported(w, lane, "a tensor map with element strides");
      if (axis) rows *= map.box[axis];
    }
    if (map.swizzle && row_bytes != 16u << map.swizzle)
      unsupported(w, lane, "a tensor map whose rows are shorter than its swizzle");
    require_alignment(w, lane, {GLOBAL, READ}, map.address + s64(corner[0]) * element, 16);
    count_bulk(w, rows * row_bytes);
  }

  // Calls `move(shared address, global bytes, count)` for each 16 bytes of the box, of which
  // the first `count` lie inside the tensor.
  template <class Move>
  void each_chunk(u32 shared, Kind kind, Move move) const {
    for (u32 row = 0; row < rows; row++) {
      u64 start = map.address;
      bool is_inside = true;
      for (u32 axis = 1, rest = row; axis <= map.last_axis; rest /= map.box[axis++]) {
        const s64 index = s64(corner[axis]) + rest % map.box[axis];
        is_inside &= u64(index) < map.dimensions[axis];
        start += index * map.strides[axis - 1];
      }
      for (u32 done = 0; done < row_bytes; done += 16, shared += 16) {
        const s64 offset = s64(corner[0]) * element + done;
        const s64 left = s64(map.dimensions[0]) * element - offset;
        const u32 count = is_inside && offset >= 0 ? std::clamp<s64>(left, 0, 16) : 0;
        const Access access{GLOBAL, kind, kind == WRITE ? 16 : count};
        char* global = count ? locate_global(w, lane, access, start + offset) : nullptr;
        move(swizzled(shared, 16 << map.swizzle), global, count);
      }
    }
  }
};

void copy_tensor_in(Warp& warp, u32 lane, u32 to, u64 map, const s32* corner, u32 barrier,
                    u32 ranks) {
  WarpState& w = state(warp);
  const Box box(w, lane, map, corner, to);
  transfer(w, lane, to, box.rows * box.row_bytes, barrier, ranks, [&](u32 to, u32 agent) {
    box.each_chunk(to, READ, [&](u32 shared, const char* global, u32 count) {
      u32 words[4];
      memset(words, box.map.fills_nan ? 0xff : 0, sizeof words);
      if (count) copy_small(words, global, count);
      if (box.map.type == TFLOAT32 || box.map.type == TFLOAT32_FTZ)
        for (u32& word : words) word = round_to<tf32>(as<f32>(word)).bits << tf32::PADDING;
      write_shared(w, lane, agent, shared, words, sizeof words);
    });
  });
}

void copy_tensor_out(Warp& warp, u32 lane, u64 map, const s32* corner, u32 from) {
  WarpState& w = state(warp);
  const Box box(w, lane, map, corner, from);
  // Where a row ends inside a chunk, the hardware still writes the whole chunk.
  box.each_chunk(from, WRITE, [&](u32 shared, char* global, u32 count) {
    if (count)
      memcpy(global, source_in_shared(w, lane, queue_agent(w, BULK_COPIES), shared, 16), 16);
  });
  w.wrote_global = true;
}

}  // namespace emu
