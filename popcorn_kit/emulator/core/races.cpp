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

// After a barrier of all threads the warps' clocks agree, and everything before it is settled.
// That needs no vector clock, unless other agents are at work.
void settle(Cluster& cluster) {
  if (cluster.launch.is_async || cluster.blocks.size() > 1) return;
  u32 latest = 0;
  for (u32 clock : cluster.now) latest = larger(latest, clock);
  cluster.now.assign(cluster.now.size(), latest);
  for (WarpState& w : cluster.warps) w.settled = latest - 1;
}

static EMU_INLINE bool is_before(Stamp earlier, const WarpState& w, u32 lane) {
  if (earlier.agent() != w.agent) return earlier.clock() <= w.known[earlier.agent()];
  return earlier.lane() == lane ||
         (earlier.clock() <= w.joined[earlier.lane()] && earlier.clock() <= w.joined[lane]);
}

static EMU_INLINE bool conflict(u32 kind, u32 other) {
  return ((kind | other) & WRITES) && !(kind & other & STRONG);
}

static EMU_INLINE bool races(Stamp earlier, const WarpState& w, Stamp me) {
  return conflict(me.kind(), earlier.kind()) && earlier.clock() > w.settled &&
         !is_before(earlier, w, me.lane());
}

static Actor actor_of(const Cluster& cluster, Stamp stamp) {
  const u32 warps = cluster.warps.size(), agent = stamp.agent();
  const u32 thread = agent % warps % cluster.warps_per_block * LANES + stamp.lane();
  const bool has_thread = agent < warps * (1 + QUEUES);
  return {stamp.op(), has_thread ? thread : ALL, stamp.kind(), true, agent >= warps};
}

static __attribute__((noinline)) void note_race(WarpState& w, u32 offset, Stamp one, Stamp other) {
  Fault fault = fault_at(w, one.lane(), RACE);
  fault.actor = actor_of(*w.cluster, one), fault.other = actor_of(*w.cluster, other);
  fault.space = SHARED, fault.address = offset;
  note(*w.cluster, fault);
}

static __attribute__((noinline)) void check_read(WarpState& w, Cell& cell, Stamp me, u32 offset) {
  Cluster& cluster = *w.cluster;
  const Access access{SHARED, me.kind()};
  if (cell.write.clock() <= cluster.started)
    note(cluster, access_fault(w, me.lane(), UNWRITTEN_SHARED, access, offset));
  else if (cell.other.kind() == WRITE)
    note_race(w, offset, cell.write, cell.other);
  for (Stamp earlier : {cell.write, cell.last, cell.other})
    if (races(earlier, w, me)) note_race(w, offset, me, earlier);
}

static EMU_INLINE void record_read(WarpState& w, Cell& cell, Stamp me, u32 offset, u32 started) {
  const Stamp last = cell.last, other = cell.other;
  const u32 kind = me.kind();
  // Most reads follow a barrier, and meet only accesses of their own kind.
  const bool is_plain = (cell.write.clock() - started - 1 < w.settled - started) &
                        ((last.kind() == kind) | (last.clock() <= w.settled)) &
                        ((other.kind() == kind) | ((other.clock() <= w.settled) & (other.kind() != WRITE)));
  if (!is_plain) check_read(w, cell, me, offset);
  // Two places are enough if the second keeps a reader that a barrier-less writer would miss:
  // one of another warp, or else of another lane.
  const bool is_worth_keeping =
      last.agent() != me.agent()
          ? last.clock() > w.known[last.agent()]
          : (last.lane() != me.lane()) & ((other.agent() == me.agent()) | (other.clock() <= w.known[other.agent()]));
  cell.other.bits = is_worth_keeping ? last.bits : other.bits;
  cell.last = me;
}

// Whether two lanes store one result, which their sums have rounded differently.
static bool is_same_but_for_rounding(Stamp earlier, Stamp me, u32 old, u32 value) {
  constexpr u32 EXPONENT = 0x7f800000, ULPS = 1 << 12;
  return earlier.op() == me.op() && earlier.agent() == me.agent() && (value & EXPONENT) &&
         (~value & EXPONENT) && old - value + ULPS < 2 * ULPS;
}

// Two writes that race do no harm until the value is read, and neither does one that changes
// nothing. Kernels rely on both: a slot for unwanted values, a flag that many threads set.
static EMU_INLINE void record_write(WarpState& w, Cell& cell, Stamp me, u32 offset, u32 old,
                                    u32 value) {
  const bool follows_race = races(cell.write, w, me), is_contested = cell.other.kind() == WRITE;
  const bool is_same =
      old == value || (follows_race && is_same_but_for_rounding(cell.write, me, old, value));
  if (is_same && cell.write.clock() > w.cluster->started && !is_contested) {
    if (follows_race && me.agent() == w.agent) cell.write = cell.write.with_kind(SAME_WRITES);
    return;
  }
  if (races(cell.last, w, me)) note_race(w, offset, me, cell.last);
  if (!is_contested && races(cell.other, w, me)) note_race(w, offset, me, cell.other);
  cell.last = {};
  cell.other = follows_race ? cell.write.with_kind(WRITE) : Stamp{};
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

static EMU_INLINE char* check_lane(WarpState& w, Stamp me, Access access, u64 address,
                                   const char* values) {
  const Cluster& cluster = *w.cluster;
  const u32 lane = me.lane(), offset = address & OFFSET_MASK, shift = cluster.granule_shift;
  Block& block = address >> RANK_SHIFT ? block_of(w, lane, access, address) : *w.home;
  if (u64(offset) + access.size > cluster.shared_bytes)
    throw access_fault(w, lane, OUT_OF_BOUNDS, access, offset);
  char* place = block.shared.data + offset;
  Cell* cell = block.cells.data + (offset >> shift);
  for (u32 done = 0; done < access.size; done += 1 << shift, cell++) {
    if (cell->write.clock() == MAX_CLOCK) throw access_fault(w, lane, OUT_OF_BOUNDS, access, offset);
    const auto granule = [&](const char* bytes) {
      return shift == 2 ? read<u32>(bytes + done) : u8(bytes[done]) | u8(bytes[done + shift]) << 8;
    };
    if (!cluster.launch.finds_races) continue;
    if (values)
      record_write(w, *cell, me, offset + done, granule(place), granule(values));
    else
      record_read(w, *cell, me, offset + done, cluster.started);
  }
  return place;
}

// Checks and records an access. `values` is what a write is about to store.
char* access_shared(WarpState& w, u32 lane, u32 agent, Access access, u64 address,
                    const char* values) {
  return check_lane(w, Stamp::of(w.cluster->now[agent], agent, lane, access.kind, w.pc), access,
                    address, values);
}

// The same for a warp's reads or atomics, which are most of a kernel's accesses.
void read_shared(WarpState& w, u32 mask, Access access, const u64* addresses, u64* places) {
  const Stamp first = Stamp::of(w.cluster->now[w.agent], w.agent, 0, access.kind, w.pc);
  u64 previous = ~0ull, place = 0;
  FOR_LANES(lane, mask) {
    // Of the lanes in a broadcast, the first and the last stand for all.
    const bool is_within = addresses[lane] == previous && (rest_ & (rest_ - 1)) &&
                           addresses[lowest(rest_ & (rest_ - 1))] == previous;
    previous = addresses[lane];
    if (!is_within) place = u64(check_lane(w, first.with_lane(lane), access, previous, nullptr));
    places[lane] = place;
  }
}

}  // namespace emu
