// Sharing a launch's clusters among the host's threads.
//
// The clusters are cut into batches by their number alone, and the batches are accounted in order.
// So the work, the fault and the point where a limit ends the launch are the same for any threads.
#include <fenv.h>
#include <pthread.h>

#include <map>

#include "batch.h"

namespace emu {

constexpr u64 MAX_BATCHES = 1024;

// Clusters that see each other's progress share a batch, or their waiting would vary between runs.
static u64 batch_size(const Launch& launch) {
  if (launch.communicates || launch.sample) return launch.cluster_count;
  return (launch.cluster_count + MAX_BATCHES - 1) / MAX_BATCHES;
}

struct Grid {
  const Launch& launch;
  Outcome& outcome;
  const u64 size = batch_size(launch), batches = (launch.cluster_count + size - 1) / size;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  u64 started = 0, accounted = 0;
  std::map<u64, Batch> waiting = {};  // for earlier batches to end
  Batch total = {};
  bool is_stopped = false;

  struct Lock {
    pthread_mutex_t& mutex;
    explicit Lock(Grid& grid) : mutex(grid.mutex) { pthread_mutex_lock(&mutex); }
    ~Lock() { pthread_mutex_unlock(&mutex); }
  };

  void account(const Batch& batch) {
    total.finished += batch.finished, total.work += batch.work, total.faults = batch.faults;
    for (const Fault& fault : batch.undefined) add_undefined(total.undefined, fault);
    total.is_over_limit = batch.is_over_limit || exceeds_limit(launch, total.work, total.finished);
    __atomic_store_n(&is_stopped, total.is_over_limit || !total.faults.empty(), __ATOMIC_RELAXED);
  }

  void work(Counts* counts) {
    BatchRunner runner(launch, counts, outcome, is_stopped);
    for (u64 number; (number = __atomic_fetch_add(&started, 1, __ATOMIC_RELAXED)) < batches;) {
      const u64 first = number * size, rest = launch.cluster_count - first;
      const Batch batch = runner.run(first, first + std::min(rest, size));
      Lock lock(*this);
      waiting[number] = batch;
      for (; !is_stopped && waiting.count(accounted); waiting.erase(accounted++))
        account(waiting[accounted]);
      if (is_stopped || batch.is_over_limit || !batch.faults.empty()) return;
    }
  }
};

struct HostThread {
  Grid* grid;
  pthread_t handle = {};
  bool is_started = false;
};

static void* work(void* argument) {
  Grid& grid = *static_cast<HostThread*>(argument)->grid;
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);  // torch can be told to flush subnormal numbers
  grid.work(grid.launch.counts);
  fesetenv(&callers);
  return nullptr;
}

extern "C" void emu_launch(const Launch* launch, Outcome* outcome) {
  Grid grid{*launch, *outcome};
  // The counts and the list of stores have no lock.
  const u64 most = launch->counts || launch->stores ? 1 : launch->host_threads;
  std::vector<HostThread> threads(std::min(grid.batches, most), {&grid});
  for (HostThread& thread : threads)
    if (&thread != &threads[0])
      thread.is_started = !pthread_create(&thread.handle, nullptr, work, &thread);
  work(&threads[0]);
  for (HostThread& thread : threads)
    if (thread.is_started) pthread_join(thread.handle, nullptr);
  outcome->clusters_run = grid.total.finished, outcome->work = grid.total.work;
  outcome->is_over_limit = grid.total.is_over_limit;
  for (const auto* faults : {&grid.total.faults, &grid.total.undefined})
    for (const Fault& fault : *faults)
      if (outcome->fault_count < MAX_FAULTS) outcome->faults[outcome->fault_count++] = fault;
}

}  // namespace emu
