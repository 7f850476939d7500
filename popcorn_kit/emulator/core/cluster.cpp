// Running a cluster: its warps in turn, and within a warp the lanes that are furthest behind.
//
// layout.py orders the code so that this brings diverged lanes together as early as it can.
#include "cluster.h"

namespace emu {

constexpr u32 ROUNDS_PER_TURN = 32, LOOPS_PER_ROUND = 256;
// Every so many rounds the lanes furthest behind yield, since they may be waiting for the others.
constexpr u32 ROUNDS_PER_SWAP = 8;
constexpr u32 WORK_TO_START_A_WARP = 25;
constexpr u32 NO_ACCESSES[LANES] = {};

static void clear_cells(Block& block, const Cluster& cluster) {
  const u32 shift = cluster.granule_shift;
  block.cells.allocate(cluster.shared_bytes >> shift);
  u64 end = 0;
  for (u32 i = 0; cluster.shared_bytes && i < cluster.launch.shared_count; i++) {
    const Region& variable = cluster.launch.shared_variables[i];
    for (u64 cell = (end + (1 << shift) - 1) >> shift; cell < variable.start >> shift; cell++)
      block.cells.data[cell].write = Stamp::of(MAX_CLOCK, 0, 0, READ, 0);
    end = variable.start + variable.size;
  }
}

Cluster::Cluster(const Launch& launch, Counts* counts)
    : launch(launch),
      counts(counts),
      warps_per_block((launch.block[0] * launch.block[1] * launch.block[2] + LANES - 1) / LANES),
      granule_shift(lowest_bit(launch.granule)),
      blocks(launch.cluster[0] * launch.cluster[1] * launch.cluster[2]),
      warps(blocks.size() * warps_per_block),
      recent_regions(launch.op_count, launch.regions) {
  const Region* last = launch.shared_variables + launch.shared_count - 1;
  shared_bytes = launch.shared_count == 1 && !last->size ? 0 : last->start + last->size;
  const u32 agents = launch.is_async ? warps.size() * (1 + QUEUES) + MBARRIER_AGENTS : warps.size();
  now.resize(agents);
  const u32 threads = launch.block[0] * launch.block[1] * launch.block[2];
  for (u32 rank = 0; rank < blocks.size(); rank++) {
    Block& block = blocks[rank];
    memcpy(block.nctaid, launch.grid, sizeof launch.grid);
    memcpy(block.ntid, launch.block, sizeof launch.block);
    memcpy(block.cluster_nctaid, launch.cluster, sizeof launch.cluster);
    block.rank = rank, block.ranks = blocks.size(), block.multiprocessors = launch.multiprocessors;
    block.dynamic_shared = last->size, block.grid_barrier = launch.grid_barrier;
    block.parameters = launch.parameters, block.constants = launch.constants;
    block.warps = &warps[rank * warps_per_block];
    block.shared.allocate(shared_bytes);
    clear_cells(block, *this);
  }
  for (u32 agent = 0; agent < warps.size(); agent++) {
    WarpState& w = warps[agent];
    w.block = w.home = &blocks[agent / warps_per_block];
    w.cluster = this, w.agent = agent, w.index = agent % warps_per_block, w.fill = launch.fill;
    w.storage.allocate(launch.register_bytes + 64);
    w.registers = w.storage.data + -u64(w.storage.data) % 64;
    memcpy(w.registers, launch.literals, launch.literal_bytes);
    w.local.allocate(size_t(launch.local_bytes) * LANES);
    w.queues.resize(launch.is_async ? QUEUES : 0);
    for (u32 lane = 0, thread = w.index * LANES; lane < LANES; lane++, thread++) {
      w.lanes |= u32(thread < threads) << lane;
      w.tid[0][lane] = thread % launch.block[0];
      w.tid[1][lane] = thread / launch.block[0] % launch.block[1];
      w.tid[2][lane] = thread / launch.block[0] / launch.block[1];
    }
    for (const Op* op = launch.ops; op < launch.ops + launch.op_count; op++)
      if (op->control == INVARIANT) op->run(w, op->operands, ALL);
  }
}

// The clocks continue from the previous cluster, so that its stamps need no clearing.
void Cluster::start(u64 number) {
  index = number, work = WORK_TO_START_A_WARP * warps.size();
  for (u32 clock : now) started = std::max(started, clock);
  if (started > MAX_CLOCK / 2) {
    started = 0;
    for (Block& block : blocks) clear_cells(block, *this);
  }
  now.assign(now.size(), started + 1);
  fenced.clear(), cluster_released.clear(), cluster_completed.clear();
  has_arrivals = false;
  fences = mbarrier_count = idle_turns = is_stuck = 0;
  live_blocks = blocks.size();
  for (Block& block : blocks) {
    u64 outer = index;
    for (u32 axis = 0, inner = block.rank; axis < 3; axis++) {
      const u32 size = launch.cluster[axis], count = launch.grid[axis] / size;
      block.ctaid[axis] = outer % count * size + inner % size;
      outer /= count, inner /= size;
    }
    block.multiprocessor = (index * blocks.size() + block.rank) % launch.multiprocessors;
    block.live_warps = warps_per_block;
    FOR_LANES(number, block.open_barriers) {
      block.barriers[number].warps = 0, block.barriers[number].released.clear();
    }
    block.open_barriers = 0;
    if (shared_bytes) memset(block.shared.data, launch.fill, shared_bytes);
    block.exited.clear(), block.departures.clear(), block.mbarriers.clear();
  }
  for (WarpState& w : warps) {
    w.live = w.lanes, w.groups[0] = {0, w.lanes, 0, READY}, w.group_count = 1;
    w.instructions = w.cluster_arrived = w.fences_seen = 0, w.settled = started;
    copy_warp<sizeof(u32)>(w.last_access, NO_ACCESSES);
    if (launch.local_bytes) memset(w.local.data, launch.fill, size_t(launch.local_bytes) * LANES);
    if (shared_bytes) {
      w.known.assign(now.size(), started);
      for (u32& clock : w.joined) clock = started;
    }
    for (CommitGroups& queue : w.queues) memset(queue.count, 0, sizeof queue.count);
  }
}

static EMU_INLINE u32 lanes_passing_guard(const WarpState& w, const Op& op) {
  const u32* predicate = reinterpret_cast<const u32*>(w.registers + op.guard);
  u32 bits = 0;
  all_lanes([&](u32 lane) { bits |= predicate[lane] << lane; });
  return op.negated ? ~bits : bits;
}

// Whether a collective that the whole warp has reached names all its lanes.
static EMU_INLINE bool joins_all_lanes(const WarpState& w, const Op& op) {
  if (op.control != GATHER) return op.control == CONVERGE;
  const u32* members = reinterpret_cast<const u32*>(w.registers + op.operands[0]);
  u32 common = ALL;
  all_lanes([&](u32 lane) { common &= members[lane]; });
  return common == ALL;
}

static EMU_INLINE bool is_straight(const Op& op) {
  return !op.guard && (op.control == PLAIN || op.control == INVARIANT);
}

// The fast path: runs instructions without a guard or control flow. Returns the next pc.
static __attribute__((noinline)) u32 run_straight(WarpState& w, const Op* op, u32 pc, u32 mask,
                                                  u32 limit) {
  u64 work = 0;
  for (; pc < limit && is_straight(*op); pc++, work += op++->work) {
    w.instructions++;
    if (op->control == PLAIN) w.pc = pc, op->run(w, op->operands, mask);
  }
  w.cluster->work += work;
  return pc;
}

// Runs a group until it waits, splits, exits or reaches `limit`. False if it should yield.
static bool run_group(WarpState& w, u32 pc, u32 mask, u32 limit, u32& loops) {
  Cluster& cluster = *w.cluster;
  const Op* ops = cluster.launch.ops;
  Counts* counts = cluster.counts;
  bool keeps_running = true;
  while (pc < limit && keeps_running) {
    if (!counts && is_straight(ops[pc]) &&
        (pc = run_straight(w, ops + pc, pc, mask, limit)) == limit)
      break;
    const Op& op = ops[pc];
    const u32 active = op.guard ? mask & lanes_passing_guard(w, op) : mask;
    w.pc = pc++, w.instructions++, cluster.work += active ? op.work : 1;
    if (counts) counts[w.pc].instructions++, counts[w.pc].threads += __builtin_popcount(active);
    if (!active || op.control == INVARIANT) continue;
    if (__builtin_expect(op.control == PLAIN, true)) {
      op.run(w, op.operands, active);
      continue;
    }
    if (op.control == BRANCH && op.target < pc) keeps_running = --loops && !w.polled;
    if (op.control == BRANCH && active == mask) {
      pc = op.target;
      continue;
    }
    if (active == ALL && joins_all_lanes(w, op)) {  // there is no lane to wait for
      if (op.run) op.run(w, op.operands, ALL);
      sync_lanes(w, w.gathered = ALL);
      if (op.then) op.then(w, op.operands, ALL);
      continue;
    }
    if (active != mask) add_group(w, {pc, mask & ~active, 0, READY});
    if (op.control == BRANCH) {
      if (counts) counts[w.pc].divergent_branches++;
      add_group(w, {op.target, active, 0, READY});
    } else if (op.control == EXIT) {
      exit_lanes(w, active);
    } else {
      arrive(w, op, active);
    }
    return keeps_running;
  }
  add_group(w, {pc, mask, 0, READY});
  return keeps_running;
}

// Returns whether any lane could run.
static bool run_round(WarpState& w, bool swaps) {
  bool has_run = false;
  u32 loops = LOOPS_PER_ROUND, yielded = 0;
  for (;;) {
    Group* first = nullptr;
    u32 limit = ALL;
    for (Group* group = w.groups; group < w.groups + w.group_count; group++) {
      if (group->state != READY || (group->mask & yielded)) continue;
      if (first) limit = std::min(limit, std::max(first->pc, group->pc));
      if (!first || group->pc < first->pc) first = group;
    }
    if (!first) return has_run;
    const Group group = *first;
    *first = w.groups[--w.group_count];
    has_run = true;
    if (run_group(w, group.pc, group.mask, limit, loops)) continue;
    const bool had_polled = w.polled;
    w.polled = false, loops = LOOPS_PER_ROUND;
    if (!(swaps && had_polled)) return true;
    yielded |= group.mask;
  }
}

bool Cluster::run_turn() {
  for (u32 round = 1; round <= ROUNDS_PER_TURN && live_blocks; round++) {
    bool has_run = false;
    for (WarpState& w : warps) has_run |= run_round(w, round % ROUNDS_PER_SWAP == 0);
    if (!has_run) throw waiting_fault(*this);
  }
  polled_global = wrote_global = false;
  for (WarpState& w : warps) {
    polled_global |= w.polled_global, wrote_global |= w.wrote_global;
    w.polled_global = w.wrote_global = false;
  }
  return !live_blocks;
}

u64 Cluster::state_hash() const {
  u64 hash = 0;
  const auto add = [&](u64 word) {
    hash = ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15;
  };
  const auto add_all = [&](const char* bytes, size_t size) {
    for (; size % 8; size--) add(*bytes++);
    for (size_t i = 0; i < size; i += 8) add(read<u64>(bytes + i));
  };
  for (const Block& block : blocks) add_all(block.shared.data, shared_bytes);
  for (const WarpState& w : warps) {
    u64 places = 0;  // a sum, since the groups have no order
    for (u32 i = 0; i < w.group_count; i++)
      places += (u64(w.groups[i].pc) * 4 + w.groups[i].state + 1) * w.groups[i].mask;
    add(places);
    add_all(w.registers, launch.register_bytes);
    add_all(w.local.data, size_t(launch.local_bytes) * LANES);
  }
  return hash;
}

}  // namespace emu
