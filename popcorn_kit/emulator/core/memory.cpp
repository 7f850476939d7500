// Loads, stores and atomics, with their addresses checked.
#include "cluster.h"

namespace emu {

static EMU_INLINE bool contains(const Region& region, u64 address, u32 size) {
  return address - region.start < region.size && size <= region.size - (address - region.start);
}

static EMU_INLINE char* on_host(u64 address) {
  return reinterpret_cast<char*>(address & ~DEVICE_BIT);
}

static void list_store(Stores& stores, u64 address, u32 size) {
  Region* last = stores.count ? stores.regions + stores.count - 1 : nullptr;
  if (last && last->start + last->size == address)
    last->size += size;
  else if (stores.count < stores.capacity)
    stores.regions[stores.count++] = {address, size};
}

char* locate_global(WarpState& w, u32 lane, Access access, u64 address) {
  const Launch& launch = w.cluster->launch;
  const Region*& recent = w.cluster->recent_regions[w.pc];
  if (!contains(*recent, address, access.size)) {
    u32 low = 0, high = launch.region_count;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      (launch.regions[middle].start <= address ? low : high) = middle;
    }
    recent = launch.regions + low;
    if (!contains(*recent, address, access.size))
      throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
  }
  if (launch.stores && (access.kind & WRITES)) list_store(*launch.stores, address, access.size);
  return on_host(address);
}

// Where the access goes in the host's memory. It resolves a generic `access.space`.
static char* locate(WarpState& w, u32 lane, Access& access, u64 address, const char* values) {
  const Launch& launch = w.cluster->launch;
  const auto within = [&](const char* start, u32 size) {
    if (!contains({0, size}, address, access.size))
      throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
    return const_cast<char*>(start) + address;
  };
  if (access.space == GENERIC) access.space = space_of(address);
  switch (access.space) {
    case SHARED: return access_shared(w, lane, w.agent, access, address, values);
    case LOCAL: return within(w.local.data + size_t(lane) * launch.local_bytes, launch.local_bytes);
    case CONSTANT: return within(launch.constants, launch.constant_bytes);
    case PARAMETER: return within(launch.parameters, launch.parameter_bytes);
    default: return locate_global(w, lane, access, address);
  }
}

// For the bytes of a tensor map, or of a string. Shared memory counts as read.
char* locate_bytes(Warp& w, u32 lane, Space space, u64 address, u32 size) {
  Access access{space, READ, size};
  return locate(state(w), lane, access, address, nullptr);
}

// Where the lanes of one access go. Usually those of a whole warp go up in equal steps.
struct Addresses {
  static constexpr u64 UNEVEN = 1ull << 32;  // smaller steps cannot wrap around
  u32 mask;
  const u64* of_lane;
  u64 step = UNEVEN;

  static EMU_INLINE Addresses with_step(u32 mask, const u64* of_lane) {
    const u64 step = of_lane[1] - of_lane[0];
    if (mask != ALL || step >= UNEVEN || of_lane[LANES - 1] - of_lane[0] != (LANES - 1) * step)
      return {mask, of_lane};
    u64 differences = 0, expected = of_lane[0];
    all_lanes([&](u32 lane) { differences |= of_lane[lane] ^ expected, expected += step; });
    return {mask, of_lane, differences ? UNEVEN : step};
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
  if (addresses.step == Addresses::UNEVEN)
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

// The memory that an access most likely lies in: its range, and the offset to host addresses.
struct Window {
  Region region;
  u64 to_host;
};

static EMU_INLINE Window likely_window(const WarpState& w, Space space) {
  const Launch& launch = w.cluster->launch;
  if (space <= GLOBAL) {
    const Region recent = *w.cluster->recent_regions[w.pc];
    return {recent, -(recent.start & DEVICE_BIT)};
  }
  switch (space) {
    case SHARED: return {{0, w.cluster->shared_bytes}, u64(w.home->shared.data)};
    case LOCAL: return {{0, launch.local_bytes}, u64(w.local.data)};
    case CONSTANT: return {{0, launch.constant_bytes}, u64(launch.constants)};
    default: return {{0, launch.parameter_bytes}, u64(launch.parameters)};
  }
}

static EMU_INLINE void mark_access(WarpState& w, u32 mask) {
  const u32 pc = w.pc;
  each_lane_masked(mask, [&](u32 lane) { w.last_access[lane] = pc; });
}

// What every access does first. Returns whether all lanes lie in the window, as they usually do.
static EMU_INLINE bool begin_access(WarpState& w, Access access, Addresses addresses,
                                    Window window) {
  Cluster& cluster = *w.cluster;
  const u32 mask = addresses.mask;
  const bool is_within = all_within(window.region, access.size, addresses);
  if (!is_within) require_alignment(w, mask, access, addresses.of_lane);
  if (access.space <= SHARED) mark_access(w, mask);
  if ((access.kind & STRONG) && w.fences_seen != cluster.fences) {
    w.fences_seen = cluster.fences;
    acquire(w, w.live, cluster.fenced);
  }
  if (cluster.counts) count_access(w, mask, access, addresses.of_lane);
  return is_within;
}

// Whether these accesses to the block's shared memory can skip the race check.
static EMU_INLINE bool skips_race_check(const WarpState& w, u32 size, Addresses addresses) {
  const Launch& launch = w.cluster->launch;
  return !launch.finds_races && all_within(dynamic_shared(launch), size, addresses);
}

// Each lane has its own local memory.
static EMU_INLINE Addresses spread_local(const WarpState& w, Addresses addresses, u64* spread) {
  const u32 size = w.cluster->launch.local_bytes;
  all_lanes([&](u32 lane) { spread[lane] = addresses.of_lane[lane] + lane * size; });
  return {addresses.mask, spread};
}

// For reads and atomics outside the window. Returns the lanes that go to global memory.
static u32 locate_reads(WarpState& w, u32 mask, Access access, const u64* addresses, u64* places) {
  const u32 checked = access.space == SHARED ? without_repeats(mask, addresses) : mask;
  u32 global_lanes = 0;
  u64 place = 0;
  FOR_LANES(lane, mask) {
    Access resolved = access;
    if (checked >> lane & 1) place = u64(locate(w, lane, resolved, addresses[lane], nullptr));
    places[lane] = place;
    global_lanes |= u32(resolved.space == GLOBAL) << lane;
  }
  return global_lanes;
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
  const Access access{space, kind, SIZE};
  Addresses addresses = Addresses::with_step(mask, of_lane);
  Window window = likely_window(w, space);
  bool is_global = space <= GLOBAL;
  alignas(64) u64 places[LANES];
  if (!begin_access(w, access, addresses, window)) {
    is_global = locate_reads(w, mask, access, of_lane, places);
    addresses = {mask, places}, window.to_host = 0;
  } else if (space == SHARED) {
    if (!skips_race_check(w, SIZE, addresses)) check_shared_reads(w, mask, access, of_lane);
  } else if (space == LOCAL) {
    addresses = spread_local(w, addresses, places);
  }
  gather<SIZE>(addresses, window.to_host, static_cast<char*>(values));
  if (kind & STRONG) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    w.polled = true, w.polled_global |= is_global;
  }
}

// One by one, so that each lane's check sees the others' values.
static void store_each(WarpState& w, u32 mask, Access access, const u64* addresses,
                       const char* values) {
  FOR_LANES(lane, mask) {
    Access resolved = access;
    const char* value = values + lane * access.size;
    copy_small(locate(w, lane, resolved, addresses[lane], value), value, access.size);
    w.wrote_global |= resolved.space == GLOBAL;
  }
}

template <u32 SIZE>
void store(Warp& warp, u32 mask, Space space, Kind kind, const u64* of_lane, const void* values) {
  WarpState& w = state(warp);
  const Access access{space, kind, SIZE};
  const char* bytes = static_cast<const char*>(values);
  Addresses addresses = Addresses::with_step(mask, of_lane);
  const Window window = likely_window(w, space);
  alignas(64) u64 spread[LANES];
  if (kind & STRONG) __atomic_thread_fence(__ATOMIC_RELEASE);
  if (!begin_access(w, access, addresses, window))
    return store_each(w, mask, access, of_lane, bytes);
  if (space <= GLOBAL) {
    w.wrote_global = true;
    if (Stores* stores = w.cluster->launch.stores)
      FOR_LANES(lane, mask) list_store(*stores, of_lane[lane], SIZE);
  } else if (space == SHARED) {
    if (!skips_race_check(w, SIZE, addresses))
      return check_and_write_shared(w, mask, access, of_lane, bytes);
  } else if (space == LOCAL) {
    addresses = spread_local(w, addresses, spread);
  }
  scatter<SIZE>(addresses, window.to_host, bytes);
}

// Does what begin_access() would, and then calls `move(addresses, to_host)`.
template <class Move>
static EMU_INLINE bool try_access(WarpState& w, u32 size, const u64* bases, s64 offset, Move move) {
  const Addresses addresses = Addresses::with_step(ALL, bases);
  const auto [region, to_host] = likely_window(w, GLOBAL);
  if (w.cluster->counts || !all_within({region.start - offset, region.size}, size, addresses))
    return false;
  mark_access(w, ALL);
  move(addresses, to_host + offset);
  return true;
}

template <u32 SIZE>
bool try_load(Warp& w, const u64* bases, s32 offset, void* values) {
  return try_access(state(w), SIZE, bases, offset, [&](Addresses addresses, u64 to_host) {
    gather<SIZE>(addresses, to_host, static_cast<char*>(values));
  });
}

template <u32 SIZE>
bool try_store(Warp& w, const u64* bases, s32 offset, const void* values) {
  if (state(w).cluster->launch.stores) return false;
  return try_access(state(w), SIZE, bases, offset, [&](Addresses addresses, u64 to_host) {
    scatter<SIZE>(addresses, to_host, static_cast<const char*>(values));
    w.wrote_global = true;
  });
}

#define EMU_ACCESSES_OF(SIZE)                                                  \
  template void load<SIZE>(Warp&, u32, Space, Kind, const u64*, void*);        \
  template void store<SIZE>(Warp&, u32, Space, Kind, const u64*, const void*); \
  template bool try_load<SIZE>(Warp&, const u64*, s32, void*);                 \
  template bool try_store<SIZE>(Warp&, const u64*, s32, const void*);
EMU_ACCESSES_OF(1)
EMU_ACCESSES_OF(2)
EMU_ACCESSES_OF(4)
EMU_ACCESSES_OF(8)
EMU_ACCESSES_OF(16)
EMU_ACCESSES_OF(32)

u32 locate_atomics(Warp& warp, u32 mask, Access access, const u64* addresses, char** places) {
  WarpState& w = state(warp);
  const Window window = likely_window(w, access.space);
  u64* hosts = reinterpret_cast<u64*>(places);
  if (!begin_access(w, access, {mask, addresses}, window) || access.space != SHARED)
    return locate_reads(w, mask, access, addresses, hosts);
  if (!skips_race_check(w, access.size, {mask, addresses}))
    check_shared_reads(w, mask, access, addresses);
  for (u32 lane = 0; lane < LANES; lane++) hosts[lane] = window.to_host + addresses[lane];
  return 0;
}

// Any warp's next strong access acquires this fence, as if it had read the flag that follows it.
void fence(Warp& warp, u32 mask) {
  WarpState& w = state(warp);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  release(w, mask, w.cluster->fenced);
  w.cluster->fences++;
}

}  // namespace emu
