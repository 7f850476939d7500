// The state of a running cluster. A launch without clusters has one block in each.
#pragma once
#include <stdlib.h>

#include <algorithm>
#include <vector>

#include "launch.h"

namespace emu {

// A vector clock: for each agent, the time up to which its accesses are known to have happened.
// The agents are the warps, then each warp's asynchronous queues, then the mbarriers' copies.
using Clocks = std::vector<u32>;
constexpr u32 MBARRIER_AGENTS = 64, MAX_CLOCK = (1u << 26) - 1;

// One access: when, by which agent and lane, of which kind, and at which instruction.
struct Stamp {
  u64 bits;

  static Stamp of(u64 clock, u64 agent, u64 lane, Kind kind, u64 op) {
    return {clock << 38 | op << 20 | agent << 8 | lane << 3 | kind};
  }
  u32 clock() const { return bits >> 38; }
  u32 op() const { return bits >> 20 & 0x3ffff; }
  u32 agent() const { return bits >> 8 & 0xfff; }
  u32 lane() const { return bits >> 3 & 31; }
  Kind kind() const { return Kind(bits & 7); }
  Stamp with_kind(Kind kind) const { return {(bits & ~7ull) | kind}; }
  Stamp with_lane(u32 lane) const { return {bits | lane << 3}; }
};

// The recent accesses to one granule of shared memory. A write's clock of MAX_CLOCK marks a gap.
struct Cell {
  Stamp write;
  Stamp last, other;  // reads and atomics. `other` may be a write that raced with `write`.
};

template <class T>
struct Zeroed {  // calloc leaves the pages that a kernel never touches unmapped
  T* data = nullptr;
  Zeroed() = default;
  Zeroed(const Zeroed&) = delete;
  ~Zeroed() { free(data); }
  void allocate(size_t count) {
    free(data);
    if (!(data = static_cast<T*>(calloc(count + 1, sizeof(T))))) throw Fault{NO_MEMORY};
  }
};

enum State : u8 { READY, GATHERING, AT_BARRIER, AT_CLUSTER_BARRIER };

// Lanes of one warp that are at the same instruction.
struct Group {
  u32 pc, mask, needed;
  State state;
};

struct CommitGroups {
  static constexpr u32 KEPT = 32;
  u32 count[LANES], clocks[LANES][KEPT];
};

struct Block;
struct Cluster;

struct WarpState : Warp {
  Block* home;
  Cluster* cluster;
  Zeroed<char> storage, local;
  u32 agent, lanes;  // `lanes` is the mask of the lanes that exist
  Group groups[LANES];
  u32 group_count;
  u32 barrier;          // the barrier that the warp waits at
  u32 cluster_arrived;  // a mask of lanes
  Clocks known;
  alignas(64) u32 last_access[LANES];
  u32 joined[LANES];  // the warp's clock when the lane last synchronized
  u32 settled;        // every access up to this clock is before the warp's next
  u32 fences_seen;
  std::vector<CommitGroups> queues;
};

struct Barrier {
  u32 warps, expected, votes, voters;  // `expected` is 0 for all the block's warps
  Actor first;
  Clocks released;
};

struct Mbarrier {
  u32 address, agent;
  Clocks released = {}, completed = {};
};

constexpr u32 NAMED_BARRIERS = 16, WARPGROUPS = 8;

struct Block : Position {
  WarpState* warps;
  u32 live_warps;
  u32 open_barriers;  // a bit for each barrier that a warp has arrived at
  Zeroed<char> shared;
  Zeroed<Cell> cells;
  Barrier barriers[NAMED_BARRIERS + WARPGROUPS];
  Clocks exited;
  std::vector<Actor> departures;  // the last accesses of exited threads, one for each op
  std::vector<Mbarrier> mbarriers;
};

struct Cluster {
  explicit Cluster(const Launch&, Counts*);
  void start(u64 index);
  bool run_turn();  // whether it has finished
  u64 state_hash() const;

  const Launch& launch;
  Counts* counts;
  u32 warps_per_block, live_blocks, shared_bytes, granule_shift;
  std::vector<Block> blocks;
  std::vector<WarpState> warps;
  std::vector<const Region*> recent_regions;  // for each op
  std::vector<Fault> notes;                   // races and undefined values, which stop nothing
  u64 index, work;
  Clocks now, fenced, cluster_released, cluster_completed;
  u32 started = 0;  // stamps up to this clock are from an earlier cluster
  u32 fences, mbarrier_count;
  u32 cleared_pairs[2] = {};  // the last barrier and access that were found not to be a bypass
  bool has_arrivals;          // at the cluster's barrier
  bool polled_global, wrote_global;
  // For finding a cluster whose state repeats: see batch.cpp.
  u64 idle_turns, saved_hash, idle_epoch;
  bool is_stuck;
};

inline WarpState& state(Warp& w) { return static_cast<WarpState&>(w); }
inline u32 lowest_bit(u32 mask) { return __builtin_ctz(mask); }
inline Region dynamic_shared(const Launch& launch) {
  return launch.shared_variables[launch.shared_count - 1];
}

// memmove, without a call for the usual sizes.
EMU_INLINE void copy_small(void* to, const void* from, u32 size) {
  switch (size) {
    case 4: memmove(to, from, 4); break;
    case 8: memmove(to, from, 8); break;
    case 16: memmove(to, from, 16); break;
    default: memmove(to, from, size);
  }
}

// Copies SIZE bytes for each lane. memcpy and memset would be string instructions, or half vectors.
template <u32 SIZE>
EMU_INLINE void copy_warp(void* to, const void* from) {
  typedef char Chunk __attribute__((vector_size(LANES), aligned(1)));
#pragma GCC unroll 32
  for (u32 i = 0; i < SIZE; i++) ((Chunk*)to)[i] = ((const Chunk*)from)[i];
}

// faults.cpp
Actor actor(const WarpState&, u32 lane, Kind = READ);
Fault fault_at(const WarpState&, u32 lane, Cause);
Fault access_fault(const WarpState&, u32 lane, Cause, Access, u64 address);
void note(Cluster&, const Fault&);
Fault waiting_fault(const Cluster&);

// races.cpp
void tick(Cluster&, u32 agent);
void join(Clocks& into, const Clocks&);
void sync_lanes(WarpState&, u32 mask);
void release(WarpState&, u32 mask, Clocks& into);
void acquire(WarpState&, u32 mask, const Clocks&);
void settle(Cluster&);
u32 without_repeats(u32 mask, const u64* addresses);
// These two are for a warp whose addresses lie within its own block's shared memory.
void check_shared_reads(WarpState&, u32 mask, Access, const u64* addresses);
void check_and_write_shared(WarpState&, u32 mask, Access, const u64* addresses, const char* values);
Block& block_of(WarpState&, u32 lane, Access, u64 address);
char* access_shared(WarpState&, u32 lane, u32 agent, Access, u64 address, const char* values);

// memory.cpp
char* locate_global(WarpState&, u32 lane, Access, u64 address);

// mbarrier.cpp
u32 start_transfer(WarpState&, u32 lane, u32 barrier);  // returns the agent that makes it
void finish_transfer(WarpState&, u32 lane, u32 barrier, u32 bytes);
u32 queue_agent(const WarpState&, Queue);

// barriers.cpp
void add_group(WarpState&, Group);
void arrive(WarpState&, const Op&, u32 mask);
void exit_lanes(WarpState&, u32 mask);

// counts.cpp
void count_access(WarpState&, u32 mask, Access, const u64* addresses);

}  // namespace emu
