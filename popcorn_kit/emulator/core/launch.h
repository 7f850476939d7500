// The records that cross between Python and the core. abi.py mirrors them.
#pragma once
#include "warp.h"

namespace emu {

enum Control : u8 {
  PLAIN,
  BRANCH,
  EXIT,
  GATHER,    // waits for the lanes of a member mask, in at[0]
  CONVERGE,  // needs the whole warp at this instruction
  BARRIER,   // at[0] is its number, at[1] its thread count or 0, at[2] its BarrierFlags
  CLUSTER_ARRIVE,
  CLUSTER_WAIT,
  INVARIANT,  // has the same result in every block, so a warp runs it once, ahead of all others
};
enum BarrierFlags : u32 { WAITS = 1, ALIGNED = 2, REDUCES = 4, OF_WARPGROUP = 8 };

struct Op {
  Handler run;   // when lanes reach the instruction
  Handler then;  // when their wait is over
  const u32* operands;
  u32 guard;  // a predicate's offset, or 0
  u32 target;
  Control control;
  bool negated;
  u16 work;  // what it costs to emulate, in the unit of Launch::work_limit
};

struct Region {
  u64 start, size;
};

// What one instruction did, summed over the warps that ran it.
struct Counts {
  u64 instructions, threads, divergent_branches;
  u64 global_requests, global_bytes, sectors, needed_sectors;
  u64 shared_requests, shared_bytes, bank_conflicts, local_bytes, atomic_conflicts;
};

// The global memory that a launch has stored to. Stores beyond the capacity are left out.
struct Stores {
  u64 count, capacity;
  Region* regions;
};

struct Launch {
  const Op* ops;
  const char* literals;            // the start of each warp's registers
  const Region* regions;           // global memory, by address
  const Region* shared_variables;  // the last one is the dynamic shared memory
  const char *parameters, *constants;
  Counts* counts;                // for each op, or null
  Stores* stores;                // or null
  const Region* cluster_ranges;  // the clusters to run, by their numbers in the grid
  u64 cluster_count;             // in all those ranges
  u64 work_limit;                // the launch ends once it exceeds this, or clearly will
  u64 cluster_limit;             // for a sample: the work after which a cluster is left. Else 0
  u64 warp_instruction_limit;    // beyond this a warp is STALLED
  u64 grid_barrier;
  u32 op_count, literal_bytes, register_bytes, local_bytes, parameter_bytes, constant_bytes;
  u32 region_count, shared_count;
  u32 granule;  // the size of the smallest access to shared memory
  u32 is_async, finds_races;
  u32 communicates;  // whether a cluster can see another's progress, and so wait for it
  u32 grid[3], block[3], cluster[3];
  u32 multiprocessors, resident_clusters, host_threads, fill;
  u32 sample;  // start no cluster once the warps have run this many instructions. 0: run all
};

enum Cause : u32 {
  NONE,
  OUT_OF_BOUNDS,
  MISALIGNED,
  BLOCK_EXITED,
  RACE,
  DIFFERENT_BARRIERS,
  BYPASSED,
  PARTIAL_WARP,
  NOT_A_MEMBER,
  BLOCKED,
  SPINNING,
  BAD_MBARRIER,
  TRAP,
  UNSUPPORTED,
  TOO_LARGE,
  STALLED,
  NO_MEMORY,
  // These two are harmless unless the value reaches the result.
  UNWRITTEN_SHARED,
  UNDEFINED_SHUFFLE,
};

// One thread at one instruction.
struct Actor {
  u32 op, thread, kind;
  u32 is_known, is_async;
};

struct Fault {
  Cause cause;
  u32 space = 0, size = 0;
  u32 block[3] = {};
  Actor actor = {}, other = {};
  u64 address = 0;
  char text[256] = {};
};

constexpr u32 MAX_FAULTS = 8;

struct Outcome {
  u64 clusters_run;  // to their end. It is kept current, for a progress display
  u64 work;
  u32 is_over_limit, fault_count;
  Fault faults[MAX_FAULTS];
};

}  // namespace emu
