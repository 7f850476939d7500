// mbarriers. Their counts live in their own 8 bytes of shared memory, and their clocks beside it.
#include "cluster.h"

namespace emu {

struct MbarrierCounts {
  u64 phase : 1, expected : 20, pending : 20;
  s64 bytes : 23;
};

struct OpenMbarrier {
  MbarrierCounts& counts;
  Mbarrier& clocks;

  void complete_if_due() {
    if (counts.pending || counts.bytes) return;
    counts.phase ^= 1, counts.pending = counts.expected;
    clocks.completed = clocks.released;
  }
};

static OpenMbarrier open(WarpState& w, u32 lane, u32 address) {
  const Access access{SHARED, STRONG_READ, 8};
  if (address % 8) throw access_fault(w, lane, MISALIGNED, access, address);
  char* place = access_shared(w, lane, w.agent, access, address, nullptr);
  for (Mbarrier& known : block_of(w, lane, access, address).mbarriers)
    if (known.address == (address & OFFSET_MASK))
      return {*reinterpret_cast<MbarrierCounts*>(place), known};
  throw access_fault(w, lane, BAD_MBARRIER, access, address);
}

u32 queue_agent(const WarpState& w, Queue queue) {
  return w.cluster->warps.size() * (1 + queue) + w.agent;
}

void mbarrier_init(Warp& warp, u32 lane, u32 address, u32 count) {
  WarpState& w = state(warp);
  const MbarrierCounts counts{0, count, count, 0};
  u64 addresses[LANES] = {};
  MbarrierCounts values[LANES];
  addresses[lane] = address, values[lane] = counts;
  store<8>(w, 1u << lane, SHARED, WRITE, addresses, values);
  for (const Mbarrier& known : w.home->mbarriers)
    if (known.address == (address & OFFSET_MASK)) return;
  const u32 agent = w.cluster->now.size() - 1 - w.cluster->mbarrier_count++ % MBARRIER_AGENTS;
  w.home->mbarriers.push_back({address & OFFSET_MASK, agent});
}

u64 mbarrier_arrive(Warp& warp, u32 lane, u32 address, u32 count, s32 bytes, bool drops) {
  WarpState& w = state(warp);
  OpenMbarrier barrier = open(w, lane, address);
  const u64 phase = barrier.counts.phase;
  if (count > barrier.counts.pending)
    throw access_fault(w, lane, BAD_MBARRIER, {SHARED, ATOMIC, 8}, address);
  if (count) release(w, 1u << lane, barrier.clocks.released);
  barrier.counts.bytes += bytes, barrier.counts.pending -= count;
  if (drops) barrier.counts.expected -= count;
  barrier.complete_if_due();
  return phase;
}

void mbarrier_arrive_after_copies(Warp& warp, u32 lane, u32 address, bool counts) {
  WarpState& w = state(warp);
  Clocks& released = open(w, lane, address).clocks.released;
  const u32 agent = queue_agent(w, COPIES);
  released.resize(w.known.size());
  released[agent] = w.cluster->now[agent];
  tick(*w.cluster, agent);
  if (counts) mbarrier_arrive(w, lane, address, 1, 0, false);
}

bool mbarrier_test(Warp& warp, u32 lane, u32 address, u32 parity) {
  WarpState& w = state(warp);
  const OpenMbarrier barrier = open(w, lane, address);
  const bool is_complete = barrier.counts.phase != (parity & 1);
  if (is_complete) acquire(w, 1u << lane, barrier.clocks.completed);
  w.polled |= !is_complete;
  return is_complete;
}

// A transfer happens at once, but only threads that wait on its mbarrier are ordered after it.
u32 start_transfer(WarpState& w, u32 lane, u32 address) {
  return open(w, lane, address).clocks.agent;
}

void finish_transfer(WarpState& w, u32 lane, u32 address, u32 bytes) {
  OpenMbarrier barrier = open(w, lane, address);
  const u32 agent = barrier.clocks.agent;
  barrier.clocks.released.resize(w.known.size());
  barrier.clocks.released[agent] = w.cluster->now[agent];
  tick(*w.cluster, agent);
  barrier.counts.bytes -= bytes;
  barrier.complete_if_due();
}

}  // namespace emu
