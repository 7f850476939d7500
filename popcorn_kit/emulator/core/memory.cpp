// Loads, stores and atomics, with their addresses checked.
#include "cluster.h"

namespace emu {

static EMU_INLINE bool contains(const Region& region, u64 address, u32 size) {
  return address - region.start < region.size && size <= region.size - (address - region.start);
}

// Points `recent` at the one of these sorted regions that holds the access. False if none does.
static bool find_region(const Region*& recent, const Region* regions, u32 count, u64 address,
                        u32 size) {
  if (contains(*recent, address, size)) return true;
  u32 low = 0, high = count;
  while (high - low > 1) {
    const u32 middle = (low + high) / 2;
    (regions[middle].start <= address ? low : high) = middle;
  }
  return contains(*(recent = regions + low), address, size);
}

Block& block_of(WarpState& w, u32 lane, Access access, u64 address) {
  const u64 rank = address >> RANK_SHIFT;
  if (rank >= w.cluster->blocks.size()) throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
  Block& block = w.cluster->blocks[rank];
  if (!block.live_warps) throw access_fault(w, lane, BLOCK_EXITED, access, address);
  return block;
}

// The memory that an access lies in: its range, Request::target, and the offset to host addresses.
struct Window {
  Region region;
  u32 target;
  u64 to_host;
};

static EMU_INLINE Window shared_window(const WarpState& w, const Block& block) {
  const Region variable = *w.cluster->recent_variables[w.pc];
  const u64 base = block.rank << RANK_SHIFT;
  return {{base + variable.start, variable.size}, block.rank, u64(block.shared.data) - base};
}

// The window that the instruction used last.
static EMU_INLINE Window likely_window(const WarpState& w, Space space) {
  const Launch& launch = w.cluster->launch;
  if (space <= GLOBAL) {
    const Region* recent = w.cluster->recent_regions[w.pc];
    return {*recent, u32(recent - launch.regions), -(recent->start & DEVICE_BIT)};
  }
  switch (space) {
    case SHARED: return shared_window(w, *w.home);
    case LOCAL: return {{0, launch.local_bytes}, 0, u64(w.local.data)};
    case CONSTANT: return {{0, launch.constant_bytes}, 0, u64(launch.constants)};
    default: return {{0, launch.parameter_bytes}, 0, u64(launch.parameters)};
  }
}

// The window of one lane. It resolves a generic `access.space`, and makes `address` one of that
// space.
static Window find_window(WarpState& w, u32 lane, Access& access, u64& address) {
  Cluster& cluster = *w.cluster;
  const Launch& launch = cluster.launch;
  if (access.space == GENERIC) access.space = space_of(address);
  const Block* block = access.space == SHARED ? &block_of(w, lane, access, address) : nullptr;
  if (block)
    find_region(cluster.recent_variables[w.pc], launch.shared_variables, launch.shared_count,
                address & OFFSET_MASK, access.size);
  if (access.space == GLOBAL)
    find_region(cluster.recent_regions[w.pc], launch.regions, launch.region_count, address,
                access.size);
  const Window window = block ? shared_window(w, *block) : likely_window(w, access.space);
  if (!contains(window.region, address, access.size))
    throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
  return window;
}

// Where the lanes of one access go. Usually those of a whole warp go up in equal steps.
struct Addresses {
  u32 mask;
  const u64* of_lane;
  u64 step = Request::UNEVEN;

  static EMU_INLINE Addresses with_step(u32 mask, const u64* of_lane) {
    const u64 step = of_lane[1] - of_lane[0];
    if (mask != ALL || step >= Request::UNEVEN ||
        of_lane[LANES - 1] - of_lane[0] != (LANES - 1) * step)
      return {mask, of_lane};
    u64 differences = 0, expected = of_lane[0];
    all_lanes([&](u32 lane) { differences |= of_lane[lane] ^ expected, expected += step; });
    return {mask, of_lane, differences ? Request::UNEVEN : step};
  }
};

// Whether the addresses of all lanes are aligned, and their accesses lie in the region.
static EMU_INLINE bool all_within(Region region, u32 size, Addresses addresses) {
  // With aligned bounds, the distances to them have their sign or their low bits set at a fault.
  const u64 low = (region.start + size - 1) & -u64(size);
  const u64 high = ((region.start + region.size) & -u64(size)) - size;
  u64 distances = high - low;
  const auto include = [&](u32 lane) {
    distances |= (addresses.of_lane[lane] - low) | (high - addresses.of_lane[lane]);
  };
  if (addresses.step == Request::UNEVEN)
    each_lane_masked(addresses.mask, include);
  else
    include(0), include(LANES - 1), distances |= addresses.step;
  return !(distances & (1ull << 63 | (size - 1)));
}

static void require_alignment(WarpState& w, u32 mask, Access access, const u64* addresses) {
  FOR_LANES(lane, mask) {
    u64 address = addresses[lane];
    if (!(address & (access.size - 1))) continue;
    if (access.space == GENERIC) access.space = space_of(address);
    throw access_fault(w, lane, MISALIGNED, access, address);
  }
}

// A read of memory that the launch never writes concerns few observers.
static EMU_INLINE bool is_watched(const WarpState& w, Access access, Window window) {
  const Launch& launch = w.cluster->launch;
  if (launch.counts || access.space == SHARED) return launch.counts || launch.checks_shared;
  return access.space == GLOBAL &&
         (launch.is_writable[window.target] || (access.kind & WRITES) || launch.records_touches);
}

static EMU_INLINE Request request_for(Access access, Addresses addresses, Window window,
                                      const void* stored) {
  return {access,         addresses.mask, addresses.of_lane, static_cast<const char*>(stored),
          addresses.step, window.target,  window.to_host,    false};
}

// Tells the observers, and calls `move(request)`, for each window that the lanes lie in.
template <class Move>
static void each_window(WarpState& w, Access access, Addresses addresses, const void* stored,
                        Move move) {
  require_alignment(w, addresses.mask, access, addresses.of_lane);
  alignas(64) u64 resolved[LANES] = {};
  Window windows[LANES];
  Space spaces[LANES];
  FOR_LANES(lane, addresses.mask) {
    Access own = access;
    windows[lane] = find_window(w, lane, own, resolved[lane] = addresses.of_lane[lane]);
    spaces[lane] = own.space;
  }
  for (u32 rest = addresses.mask, mask; rest; rest &= ~mask) {
    const Window window = windows[lowest_bit(rest)];
    access.space = spaces[lowest_bit(rest)], mask = 0;
    FOR_LANES(lane, rest)
      mask |= u32(spaces[lane] == access.space && windows[lane].target == window.target) << lane;
    const Request request =
        request_for(access, Addresses::with_step(mask, resolved), window, stored);
    if (is_watched(w, access, window)) tell(w, &Observer::accesses, request);
    move(request);
  }
}

static EMU_INLINE void mark_access(WarpState& w, u32 mask) {
  const u32 pc = w.pc;
  each_lane_masked(mask, [&](u32 lane) { w.last_access[lane] = pc; });
}

// each_window, with a fast path for lanes that all lie in the likely window.
template <class Move>
static EMU_INLINE void access_memory(WarpState& w, Access access, Addresses addresses,
                                     const void* stored, Move move) {
  if (access.space <= SHARED && access.path == THREAD) mark_access(w, addresses.mask);
  const Window window = likely_window(w, access.space);
  if (!all_within(window.region, access.size, addresses))
    return each_window(w, access, addresses, stored, move);
  if (access.space == GENERIC) access.space = GLOBAL;
  const Request request = request_for(access, addresses, window, stored);
  if (is_watched(w, access, window)) tell(w, &Observer::accesses, request);
  move(request);
}

// The lanes' addresses in the request's window. Each lane has its own local memory.
static EMU_INLINE Addresses within_window(const WarpState& w, const Request& request, u64* spread) {
  if (request.space != LOCAL) return {request.mask, request.addresses, request.step};
  const u32 size = w.cluster->launch.local_bytes;
  all_lanes([&](u32 lane) { spread[lane] = request.addresses[lane] + lane * size; });
  return {request.mask, spread};
}

// Calls `copy(lane, place)` for each lane. A fixed-size copy is one instruction, so it cannot tear.
template <class Copy>
static EMU_INLINE void each_place(Addresses addresses, u64 to_host, Copy copy) {
  const auto visit = [&](u32 lane) {
    char* place = reinterpret_cast<char*>(to_host + addresses.of_lane[lane]);
    asm("" : "+r"(place));  // keeps the compiler from gather instructions, which are slower
    copy(lane, place);
  };
  if (addresses.mask == ALL) {
#pragma GCC unroll 4
    for (u32 lane = 0; lane < LANES; lane++) visit(lane);
  } else {
    FOR_LANES(lane, addresses.mask) visit(lane);
  }
}

template <u32 SIZE>
static EMU_INLINE void gather(Addresses addresses, u64 to_host, char* values) {
  const char* first = reinterpret_cast<const char*>(to_host + addresses.of_lane[0]);
  if (addresses.step == SIZE) return copy_warp<SIZE>(values, first);
  if (!addresses.step) {
    char value[SIZE];
    memcpy(value, first, SIZE);
    all_lanes([&](u64 lane) { memcpy(values + lane * SIZE, value, SIZE); });
  } else if (SIZE == 4 && addresses.mask == ALL) {
    // Added as integers: to_host wraps around, which is undefined for a pointer.
    gather_words(values, [&](u32 lane) {
      return read<u32>(reinterpret_cast<const char*>(to_host + addresses.of_lane[lane]));
    });
  } else {
    each_place(addresses, to_host,
               [&](u32 lane, char* place) { memcpy(values + lane * SIZE, place, SIZE); });
  }
}

template <u32 SIZE>
static EMU_INLINE void scatter(Addresses addresses, u64 to_host, const char* values) {
  char* first = reinterpret_cast<char*>(to_host + addresses.of_lane[0]);
  if (addresses.step == SIZE) return copy_warp<SIZE>(first, values);
  each_place(addresses, to_host,
             [&](u32 lane, char* place) { memcpy(place, values + lane * SIZE, SIZE); });
}

template <u32 SIZE>
void load(Warp& warp, u32 mask, Space space, Kind kind, const u64* of_lane, void* values) {
  WarpState& w = state(warp);
  char* bytes = static_cast<char*>(values);
  // `values` may be the register that holds the addresses, which observers need afterwards.
  alignas(64) u64 kept[LANES];
  const bool is_altered = w.cluster->launch.alters_loads;
  if (is_altered) of_lane = static_cast<u64*>(memcpy(kept, of_lane, sizeof kept));
  access_memory(w, {space, kind, SIZE}, Addresses::with_step(mask, of_lane), nullptr,
                [&](const Request& request) __attribute__((always_inline)) {
                  alignas(64) u64 spread[LANES];
                  gather<SIZE>(within_window(w, request, spread), request.to_host, bytes);
                  if (is_altered && request.space <= SHARED)
                    tell(w, &Observer::has_loaded, request, bytes);
                  if (kind & STRONG) w.polled = true, w.polled_global |= request.space == GLOBAL;
                });
}

template <u32 SIZE>
void store(Warp& warp, u32 mask, Space space, Kind kind, const u64* of_lane, const void* values) {
  WarpState& w = state(warp);
  access_memory(w, {space, kind, SIZE}, Addresses::with_step(mask, of_lane), values,
                [&](const Request& request) __attribute__((always_inline)) {
                  alignas(64) u64 spread[LANES];
                  scatter<SIZE>(within_window(w, request, spread), request.to_host,
                                static_cast<const char*>(values));
                  w.wrote_global |= request.space == GLOBAL;
                });
}

template <u32 SIZE>
bool try_load(Warp& warp, const u64* bases, s32 offset, void* values) {
  WarpState& w = state(warp);
  const Addresses addresses = Addresses::with_step(ALL, bases);
  const Window window = likely_window(w, GLOBAL);
  if (is_watched(w, {GLOBAL, READ}, window) ||
      !all_within({window.region.start - offset, window.region.size}, SIZE, addresses))
    return false;
  mark_access(w, ALL);
  gather<SIZE>(addresses, window.to_host + offset, static_cast<char*>(values));
  return true;
}

#define EMU_ACCESSES_OF(SIZE)                                                  \
  template void load<SIZE>(Warp&, u32, Space, Kind, const u64*, void*);        \
  template void store<SIZE>(Warp&, u32, Space, Kind, const u64*, const void*); \
  template bool try_load<SIZE>(Warp&, const u64*, s32, void*);
EMU_ACCESSES_OF(1)
EMU_ACCESSES_OF(2)
EMU_ACCESSES_OF(4)
EMU_ACCESSES_OF(8)
EMU_ACCESSES_OF(16)
EMU_ACCESSES_OF(32)

u32 locate_lanes(Warp& warp, u32 mask, Access access, const u64* addresses, const void* stored,
                 char** places) {
  WarpState& w = state(warp);
  u32 global_lanes = 0;
  access_memory(w, access, Addresses::with_step(mask, addresses), stored,
                [&](const Request& request) {
                  alignas(64) u64 spread[LANES];
                  const u64* within = within_window(w, request, spread).of_lane;
                  each_lane_masked(request.mask,
                                   [&](u32 lane) { places[lane] = request.place(within[lane]); });
                  if (request.space == GLOBAL) global_lanes |= request.mask;
                });
  return global_lanes;
}

char* locate_range(Warp& warp, u32 mask, Access access, u64 address, const void* stored) {
  WarpState& w = state(warp);
  const u32 lane = lowest_bit(mask);
  const Window window = find_window(w, lane, access, address);
  u64 addresses[LANES];
  FOR_LANES(each, mask) addresses[each] = address;
  Request request = request_for(access, {mask, addresses}, window, stored);
  request.is_range = true;
  if (is_watched(w, access, window)) tell(w, &Observer::accesses, request);
  w.wrote_global |= access.space == GLOBAL && (access.kind & WRITES);
  return request.place(address) +
         (access.space == LOCAL ? lane * w.cluster->launch.local_bytes : 0);
}

void fence(Warp& w, u32 mask, Fence kind) { tell(state(w), &Observer::fences, mask, kind); }

}  // namespace emu
