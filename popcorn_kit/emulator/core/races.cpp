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
  for (size_t i = 0; i < from.size(); i++) into[i] = std::max(into[i], from[i]);
}

void sync_lanes(WarpState& w, u32 mask) {
  if (!w.cluster->shared_bytes) return;
  const u32 now = w.cluster->now[w.agent];
  each_lane_masked(mask, [&](u32 lane) { w.joined[lane] = now; });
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
  for (u32 clock : cluster.now) latest = std::max(latest, clock);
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

static __attribute__((noinline)) void note_unwritten(WarpState& w, u32 offset, Stamp me) {
  for (const Fault& known : w.cluster->notes)  // a fault is costly to make
    if (known.cause == UNWRITTEN_SHARED && known.actor.op == w.pc) return;
  note(*w.cluster, access_fault(w, me.lane(), UNWRITTEN_SHARED, {SHARED, me.kind()}, offset));
}

static __attribute__((noinline)) void check_read(WarpState& w, const Cell& cell, Stamp me,
                                                 u32 offset) {
  if (cell.write.clock() <= w.cluster->started)
    note_unwritten(w, offset, me);
  else if (cell.other.kind() == WRITE)
    note_race(w, offset, cell.write, cell.other);
  if (races(cell.write, w, me)) note_race(w, offset, me, cell.write);
  if (races(cell.last, w, me)) note_race(w, offset, me, cell.last);
  if (races(cell.other, w, me)) note_race(w, offset, me, cell.other);
}

static EMU_INLINE void record_read(WarpState& w, Cell& cell, Stamp me, u32 offset, u32 started) {
  const Stamp last = cell.last, other = cell.other;
  const u32 kind = me.kind();
  // Most reads follow a barrier, and meet only accesses of their own kind.
  const bool is_plain =
      (cell.write.clock() - started - 1 < w.settled - started) &
      ((last.kind() == kind) | (last.clock() <= w.settled)) &
      ((other.kind() == kind) | ((other.clock() <= w.settled) & (other.kind() != WRITE)));
  if (!is_plain) check_read(w, cell, me, offset);
  // Two places are enough if the second keeps a reader that a barrier-less writer would miss:
  // one of another warp, or else of another lane.
  const bool is_worth_keeping =
      last.agent() != me.agent()
          ? last.clock() > w.known[last.agent()]
          : (last.lane() != me.lane()) &
                ((other.agent() == me.agent()) | (other.clock() <= w.known[other.agent()]));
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

// For an access within the block's shared memory. `values` is what a write is about to store.
static EMU_INLINE void check_cells(WarpState& w, Block& block, Stamp me, u32 offset, u32 size,
                                   const char* values) {
  const Cluster& cluster = *w.cluster;
  const u32 shift = cluster.granule_shift;
  const char* place = block.shared.data + offset;
  Cell* cell = block.cells.data + (offset >> shift);
  for (u32 done = 0; done < size; done += 1 << shift, cell++) {
    if (cell->write.clock() == MAX_CLOCK)
      throw access_fault(w, me.lane(), OUT_OF_BOUNDS, {SHARED, me.kind(), size}, offset);
    const auto granule = [&](const char* bytes) {
      return shift == 2 ? read<u32>(bytes + done) : u8(bytes[done]) | u8(bytes[done + shift]) << 8;
    };
    if (!cluster.launch.finds_races) continue;
    if (values)
      record_write(w, *cell, me, offset + done, granule(place), granule(values));
    else
      record_read(w, *cell, me, offset + done, cluster.started);
  }
}

static EMU_INLINE Stamp stamp_now(const WarpState& w, u32 agent, Kind kind) {
  return Stamp::of(w.cluster->now[agent], agent, 0, kind, w.pc);
}

// Checks and records an access. `values` is what a write is about to store.
char* access_shared(WarpState& w, u32 lane, u32 agent, Access access, u64 address,
                    const char* values) {
  const Launch& launch = w.cluster->launch;
  const u32 offset = address & OFFSET_MASK;
  Block& block = address >> RANK_SHIFT ? block_of(w, lane, access, address) : *w.home;
  if (u64(offset) + access.size > w.cluster->shared_bytes)
    throw access_fault(w, lane, OUT_OF_BOUNDS, access, offset);
  if (launch.finds_races || offset < dynamic_shared(launch).start)  // the gaps lie before it
    check_cells(w, block, stamp_now(w, agent, access.kind).with_lane(lane), offset, access.size,
                values);
  return block.shared.data + offset;
}

// Of the lanes in a broadcast, the first and the last stand for all. Returns the lanes to check.
u32 without_repeats(u32 mask, const u64* addresses) {
  if (mask == ALL) {
    u64 repeats = 0;  // of the lane before
    for (u64 lane = 1; lane < LANES; lane++)
      repeats |= u64(addresses[lane] == addresses[lane - 1]) << lane;
    return ~(repeats & repeats >> 1);
  }
  u32 previous = lowest_bit(mask), was_repeat = false;
  FOR_LANES(lane, mask & (mask - 1)) {
    const u32 is_repeat = addresses[lane] == addresses[previous];
    mask ^= (was_repeat & is_repeat) << previous;
    previous = lane, was_repeat = is_repeat;
  }
  return mask;
}

void check_shared_reads(WarpState& w, u32 mask, Access access, const u64* addresses) {
  const Stamp first = stamp_now(w, w.agent, access.kind);
  FOR_LANES(lane, without_repeats(mask, addresses)) {
    check_cells(w, *w.home, first.with_lane(lane), addresses[lane], access.size, nullptr);
  }
}

// One by one, so that each lane's check sees the others' values.
void check_and_write_shared(WarpState& w, u32 mask, Access access, const u64* addresses,
                            const char* values) {
  const Stamp first = stamp_now(w, w.agent, access.kind);
  FOR_LANES(lane, mask) {
    const char* value = values + lane * access.size;
    check_cells(w, *w.home, first.with_lane(lane), addresses[lane], access.size, value);
    copy_small(w.home->shared.data + addresses[lane], value, access.size);
  }
}

}  // namespace emu
