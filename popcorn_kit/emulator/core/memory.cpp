// Loads, stores and atomics, with their addresses checked.
#include "cluster.h"

namespace emu {

static EMU_INLINE bool holds(const Region& region, u64 address, u32 size) {
  return address - region.start < region.size && size <= region.size - (address - region.start);
}

static EMU_INLINE char* on_host(u64 address) { return reinterpret_cast<char*>(address & ~DEVICE_BIT); }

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
  if (!holds(*recent, address, access.size)) {
    u32 low = 0, high = launch.region_count;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      (launch.regions[middle].start <= address ? low : high) = middle;
    }
    recent = launch.regions + low;
    if (!holds(*recent, address, access.size))
      throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
  }
  if (launch.stores && (access.kind & WRITES)) list_store(*launch.stores, address, access.size);
  return on_host(address);
}

// Where the access goes in the host's memory. It resolves a generic `access.space`.
static char* locate(WarpState& w, u32 lane, Access& access, u64 address, const char* values) {
  const Launch& launch = w.cluster->launch;
  const auto within = [&](const char* start, u32 size) {
    if (!holds({0, size}, address, access.size))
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

// What every access does first. Returns whether all lanes lie in the global memory that this
// instruction used last, which is the usual case and needs no more checks.
static bool begin(WarpState& w, u32 mask, Access access, const u64* addresses) {
  Cluster& cluster = *w.cluster;
  const Region recent = *cluster.recent_regions[w.pc];
  const u64 last = recent.size - access.size;
  u64 low_bits = 0, is_outside = recent.size < access.size;
  each_lane(mask, [&](u32 lane) {
    low_bits |= addresses[lane];
    is_outside |= addresses[lane] - recent.start > last;
  });
  if (low_bits & (access.size - 1))
    FOR_LANES(lane, mask) {
      u64 address = addresses[lane];
      if (!(address & (access.size - 1))) continue;
      if (access.space == GENERIC) access.space = space_of(address);
      throw access_fault(w, lane, MISALIGNED, access, address);
    }
  if (access.space <= SHARED) {
    const u32 pc = w.pc;
    each_lane(mask, [&](u32 lane) { w.last_access[lane] = pc; });
  }
  if ((access.kind & STRONG) && w.fences_seen != cluster.fences) {
    w.fences_seen = cluster.fences;
    acquire(w, w.live, cluster.fenced);
  }
  if (cluster.counts) count_access(w, mask, access, addresses);
  return access.space <= GLOBAL && !is_outside;
}

template <u32 SIZE>
static void gather(u32 mask, const u64* places, char* values) {
  FOR_LANES(lane, mask) memcpy(values + lane * SIZE, on_host(places[lane]), SIZE);
}

template <u32 SIZE>
static void scatter(u32 mask, const u64* places, const char* values) {
  FOR_LANES(lane, mask) memcpy(on_host(places[lane]), values + lane * SIZE, SIZE);
}

// By the logarithm of the size. A copy of fixed size is one instruction, and so is not torn.
constexpr void (*GATHERS[])(u32, const u64*, char*) = {gather<1>, gather<2>,  gather<4>,
                                                       gather<8>, gather<16>, gather<32>};
constexpr void (*SCATTERS[])(u32, const u64*, const char*) = {scatter<1>, scatter<2>,  scatter<4>,
                                                              scatter<8>, scatter<16>, scatter<32>};

// Returns the lanes that go to global memory.
static u32 locate_reads(WarpState& w, u32 mask, Access access, const u64* addresses, u64* places) {
  u32 global_lanes = 0;
  if (access.space == SHARED)
    read_shared(w, mask, access, addresses, places);
  else
    FOR_LANES(lane, mask) {
      Access resolved = access;
      places[lane] = u64(locate(w, lane, resolved, addresses[lane], nullptr));
      global_lanes |= u32(resolved.space == GLOBAL) << lane;
    }
  return global_lanes;
}

void load(Warp& warp, u32 mask, Access access, const u64* addresses, void* values) {
  WarpState& w = state(warp);
  bool is_global = begin(w, mask, access, addresses);
  u64 places[LANES];
  if (!is_global) {
    is_global = locate_reads(w, mask, access, addresses, places);
    addresses = places;
  }
  GATHERS[lowest(access.size)](mask, addresses, static_cast<char*>(values));
  if (access.kind & STRONG) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    w.polled = true, w.polled_global |= is_global;
  }
}

void store(Warp& warp, u32 mask, Access access, const u64* addresses, const void* values) {
  WarpState& w = state(warp);
  const char* bytes = static_cast<const char*>(values);
  const auto scatter = SCATTERS[lowest(access.size)];
  if (access.kind & STRONG) __atomic_thread_fence(__ATOMIC_RELEASE);
  if (begin(w, mask, access, addresses) && !w.cluster->launch.stores) {
    w.wrote_global = true;
    return scatter(mask, addresses, bytes);
  }
  u64 places[LANES];
  FOR_LANES(lane, mask) {  // one by one, so that each lane's check sees the others' values
    Access resolved = access;
    places[lane] = u64(locate(w, lane, resolved, addresses[lane], bytes + lane * access.size));
    scatter(1u << lane, places, bytes);
    w.wrote_global |= resolved.space == GLOBAL;
  }
}

u32 locate_atomics(Warp& w, u32 mask, Access access, const u64* addresses, char** places) {
  begin(state(w), mask, access, addresses);
  return locate_reads(state(w), mask, access, addresses, reinterpret_cast<u64*>(places));
}

// Whoever makes a strong access after this fence counts as having seen the flag behind it.
void fence(Warp& warp, u32 mask) {
  WarpState& w = state(warp);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  release(w, mask, w.cluster->fenced);
  w.cluster->fences++;
}

}  // namespace emu
