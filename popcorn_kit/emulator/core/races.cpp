// Shared memory: its bounds, and which accesses are ordered by synchronization.
//
// Warps are ordered by vector clocks, so what one lane releases or acquires counts for its whole
// warp. That can miss a race, but it never reports one between ordered accesses.
#include "cluster.h"

namespace emu {

void tick(Cluster& cluster, u32 agent) {
  if (++cluster.now[agent] == MAX_CLOCK) throw Fault{TOO_LARGE};
}

void join(Clocks& into, const Clocks& from) {
  if (into.empty()) into.resize(from.size());
  for (size_t i = 0; i < from.size(); i++) into[i] = larger(into[i], from[i]);
}

void sync_lanes(WarpState& w, u32 mask) {
  if (!w.cluster->shared_bytes) return;
  const u32 now = w.cluster->now[w.agent];
  each_lane(mask, [&](u32 lane) { w.joined[lane] = now; });
  w.known[w.agent] = now;
  tick(*w.cluster, w.agent);
}

void release(WarpState& w, u32 mask, Clocks& into) {
  sync_lanes(w, mask);
  join(into, w.known);
}

void acquire(WarpState& w, u32 mask, const Clocks& from) {
  join(w.known, from);
  sync_lanes(w, mask);
}

static EMU_INLINE bool is_before(Stamp earlier, const WarpState& w, u32 lane) {
  if (earlier.agent != w.agent) return earlier.clock <= w.known[earlier.agent];
  return earlier.lane == lane ||
         (earlier.clock <= w.joined[earlier.lane] && earlier.clock <= w.joined[lane]);
}

static EMU_INLINE bool conflict(u32 kind, u32 other) {
  return ((kind | other) & WRITES) && !(kind & other & STRONG);
}

static Actor actor_of(const Cluster& cluster, Stamp stamp) {
  const u32 warps = cluster.warps.size();
  const bool has_thread = stamp.agent < warps * (1 + QUEUES);
  const u32 thread = stamp.agent % warps % cluster.warps_per_block * LANES + stamp.lane;
  return {u32(stamp.op), has_thread ? thread : ALL, u32(stamp.kind), true, stamp.agent >= warps};
}

static __attribute__((noinline)) void note_race(WarpState& w, u32 offset, Stamp one, Stamp other) {
  Fault fault = fault_at(w, one.lane, RACE);
  fault.actor = actor_of(*w.cluster, one), fault.other = actor_of(*w.cluster, other);
  fault.space = SHARED, fault.address = offset;
  note(*w.cluster, fault);
}

static EMU_INLINE void record_read(WarpState& w, Cell& cell, Stamp me, u32 offset) {
  const auto races = [&](Stamp s) { return conflict(me.kind, s.kind) && !is_before(s, w, me.lane); };
  if (cell.write.clock <= w.cluster->started)
    note(*w.cluster, access_fault(w, me.lane, UNWRITTEN_SHARED, {SHARED, Kind(me.kind)}, offset));
  else if (cell.other.kind == WRITE && cell.other.clock > w.cluster->started)
    note_race(w, offset, cell.write, cell.other);
  else if (races(cell.write))
    note_race(w, offset, me, cell.write);
  if (races(cell.last)) note_race(w, offset, me, cell.last);
  if (races(cell.other)) note_race(w, offset, me, cell.other);
  // Two places are enough if the second keeps a reader that a barrier-less writer would miss.
  if (cell.last.agent != me.agent ? cell.last.clock > w.known[cell.last.agent]
                                  : cell.last.lane != me.lane && is_before(cell.other, w, me.lane))
    cell.other = cell.last;
  cell.last = me;
}

// Two writes that race do no harm until the value is read, and neither does one that changes
// nothing. Kernels rely on both: a slot for unwanted values, a flag that many threads set.
static EMU_INLINE void record_write(WarpState& w, Cell& cell, Stamp me, u32 offset, bool is_same) {
  const auto races = [&](Stamp s) { return conflict(me.kind, s.kind) && !is_before(s, w, me.lane); };
  const bool follows_race = races(cell.write);
  if (is_same && cell.write.clock > w.cluster->started && cell.other.kind != WRITE) {
    if (follows_race && me.agent == w.agent) cell.write.kind = SAME_WRITES;
    return;
  }
  if (races(cell.last)) note_race(w, offset, me, cell.last);
  if (cell.other.kind != WRITE && races(cell.other)) note_race(w, offset, me, cell.other);
  cell.last = cell.other = {};
  if (follows_race) cell.other = cell.write, cell.other.kind = WRITE;
  cell.write = me;
}

Block& block_of(WarpState& w, u32 lane, Access access, u64 address) {
  const u64 rank = address >> RANK_SHIFT;
  if (!rank) return *w.home;
  if (rank > w.cluster->blocks.size()) throw access_fault(w, lane, OUT_OF_BOUNDS, access, address);
  Block& block = w.cluster->blocks[rank - 1];
  if (!block.live_warps) throw access_fault(w, lane, BLOCK_EXITED, access, address);
  return block;
}

// Checks and records an access. `values` is what a write is about to store.
char* access_shared(WarpState& w, u32 lane, u32 agent, Access access, u64 address,
                    const char* values) {
  Cluster& cluster = *w.cluster;
  Block& block = address >> RANK_SHIFT ? block_of(w, lane, access, address) : *w.home;
  const u32 offset = address & OFFSET_MASK, shift = cluster.granule_shift;
  if (u64(offset) + access.size > cluster.shared_bytes)
    throw access_fault(w, lane, OUT_OF_BOUNDS, access, offset);
  char* place = block.shared.data + offset;
  const Stamp me{cluster.now[agent], agent, lane, access.kind, w.pc};
  Cell* cell = block.cells.data + (offset >> shift);
  for (u32 done = 0; done < access.size; done += 1 << shift, cell++) {
    if (cell->write.clock == MAX_CLOCK) throw access_fault(w, lane, OUT_OF_BOUNDS, access, offset);
    if (!values) {
      record_read(w, *cell, me, offset + done);
      continue;
    }
    const bool is_same = shift == 2 ? read<u32>(place + done) == read<u32>(values + done)
                                    : place[done] == values[done] &&
                                          place[done + shift] == values[done + shift];
    record_write(w, *cell, me, offset + done, is_same);
  }
  return place;
}

}  // namespace emu
