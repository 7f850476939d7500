// Running a launch's clusters on the host's threads.
//
// A thread runs one cluster at a time. It starts more only while those it has are polling global
// memory, up to the number that the GPU could hold. So blocks that wait for each other make
// progress if, and only if, they would on that GPU.
#include <fenv.h>
#include <pthread.h>
#include <time.h>

#include <list>

#include "cluster.h"

namespace emu {

// A cluster whose state repeats while global memory is unchanged will never go on. Its state is
// saved after 8, 16, 32... idle turns, and compared with the next few.
constexpr u64 FIRST_SAVE = 8, COMPARISONS = 4;

static double seconds_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

struct Grid {
  const Launch& launch;
  u64 count;  // of clusters
  double started = seconds_now(), last_finish = started;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  u64 next = 0, finished = 0, resident = 0, stuck = 0, instructions = 0;
  u64 epoch = 0;  // counts the turns that changed global memory or ended a cluster
  u64 faulty_cluster = ~0ull;
  std::vector<Fault> faults, undefined;
  bool is_stopped = false;

  struct Lock {
    pthread_mutex_t& mutex;
    explicit Lock(Grid& grid) : mutex(grid.mutex) { pthread_mutex_lock(&mutex); }
    ~Lock() { pthread_mutex_unlock(&mutex); }
  };

  bool can_admit() const { return next < count && resident < launch.resident_clusters; }

  // Keeps the first block's faults, so that the report does not depend on the threads' timing.
  void report(const Cluster* cluster, const Fault* fatal) {
    std::vector<Fault> found;
    if (fatal) found.push_back(*fatal);
    if (cluster)
      for (const Fault& noted : cluster->notes) {
        bool is_known = false;
        for (const Fault& known : undefined) is_known |= known.actor.op == noted.actor.op;
        if (noted.cause == RACE)
          found.push_back(noted);
        else if (!is_known)
          undefined.push_back(noted);
      }
    const u64 index = cluster ? cluster->index : 0;
    if (found.empty() || index >= faulty_cluster) return;
    faults = found, faulty_cluster = index, is_stopped = true;
  }

  void find_repeat(Cluster& cluster) {
    if (cluster.wrote_global || cluster.idle_epoch != epoch)
      cluster.idle_turns = cluster.is_stuck = 0, cluster.idle_epoch = epoch;
    const u64 turns = ++cluster.idle_turns;
    const u64 since_save = turns - (1ull << (63 - __builtin_clzll(turns)));
    if (cluster.is_stuck || turns < FIRST_SAVE || since_save > COMPARISONS) return;
    const u64 hash = cluster.state_hash();
    if (!since_save)
      cluster.saved_hash = hash;
    else if (hash == cluster.saved_hash)
      cluster.is_stuck = true, stuck++;
  }

  void require_time(const Cluster& cluster, double now) const {
    const double spent = now - started;
    const bool is_foreseen = !launch.sample && spent > launch.seconds / 8 && finished >= 4 * launch.host_threads &&
                             spent * count / finished > 1.2 * launch.seconds;
    if (!is_foreseen && spent < launch.seconds) return;
    if (now - last_finish < launch.seconds / 2 || !cluster.live_blocks) throw Fault{TOO_LARGE};
    Fault fault = waiting_fault(cluster);
    fault.cause = STALLED;
    throw fault;
  }

  // Takes stock after a turn, under the lock.
  void account(Cluster& cluster, bool has_finished) {
    const double now = seconds_now();
    if (has_finished || cluster.wrote_global) epoch++, stuck = 0;
    if (has_finished) {
      finished++, resident--, last_finish = now;
      for (const WarpState& w : cluster.warps) instructions += w.instructions;
      report(&cluster, nullptr);
    } else {
      find_repeat(cluster);
      const bool can_be_helped = cluster.polled_global && (stuck < resident || can_admit());
      if (cluster.is_stuck && !can_be_helped) throw waiting_fault(cluster);
    }
    if (finished < count) require_time(cluster, now);
  }

  void work(Counts* counts) {
    std::list<Cluster> running, spare;
    Cluster* current = nullptr;
    try {
      for (size_t wanted = 1;;) {
        for (; wanted; wanted--) {
          u64 number;
          {
            Lock lock(*this);
            const bool has_sample = launch.sample && instructions >= launch.sample;
            if (is_stopped || !can_admit() || (has_sample && running.empty())) break;
            number = next++, resident++;
          }
          if (spare.empty()) spare.emplace_back(launch, counts);
          running.splice(running.end(), spare, spare.begin());
          running.back().start(number);
        }
        if (running.empty()) return;
        bool all_poll = true;
        for (auto each = running.begin(); each != running.end();) {
          const auto place = each++;
          const bool has_finished = (current = &*place)->run_turn();
          all_poll &= !has_finished && current->polled_global;
          Lock lock(*this);
          account(*current, has_finished);
          if (is_stopped && current->index >= faulty_cluster) return;
          if (has_finished) spare.splice(spare.begin(), running, place);
        }
        wanted = running.empty() ? 1 : all_poll ? running.size() : 0;
      }
    } catch (const Fault& fault) {
      Lock lock(*this);
      // Running out of time while another block's fault is being confirmed is no news.
      if (!is_stopped || fault.cause < SPINNING || fault.cause == TRAP) report(current, &fault);
    }
  }
};

struct HostThread {
  Grid* grid;
  std::vector<Counts> counts;
  pthread_t handle;
  bool is_started;
};

static void* work(void* argument) {
  HostThread& thread = *static_cast<HostThread*>(argument);
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);  // torch can be told to flush subnormal numbers
  thread.grid->work(thread.counts.empty() ? nullptr : thread.counts.data());
  fesetenv(&callers);
  return nullptr;
}

extern "C" void emu_launch(const Launch* launch, Outcome* outcome) {
  u64 count = 1;
  for (u32 axis = 0; axis < 3; axis++) count *= launch->grid[axis] / launch->cluster[axis];
  Grid grid{*launch, count};
  std::vector<HostThread> threads(count < launch->host_threads ? count : launch->host_threads);
  for (HostThread& thread : threads) {
    thread.grid = &grid;
    thread.counts.resize(launch->counts ? launch->op_count : 0);
    if (&thread != &threads[0])
      thread.is_started = !pthread_create(&thread.handle, nullptr, work, &thread);
  }
  work(&threads[0]);
  for (HostThread& thread : threads) {
    if (thread.is_started) pthread_join(thread.handle, nullptr);
    const u64* own = reinterpret_cast<const u64*>(thread.counts.data());
    for (size_t i = 0; i < thread.counts.size() * sizeof(Counts) / sizeof(u64); i++)
      reinterpret_cast<u64*>(launch->counts)[i] += own[i];
  }
  outcome->clusters_run = grid.finished;
  for (const auto* faults : {&grid.faults, &grid.undefined})
    for (const Fault& fault : *faults)
      if (outcome->fault_count < MAX_FAULTS) outcome->faults[outcome->fault_count++] = fault;
}

}  // namespace emu
