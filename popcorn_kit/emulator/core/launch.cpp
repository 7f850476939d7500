// Running a launch, as often as it takes to decide whether it has a race.
//
// 1. Clusters that cannot wait for each other run on all host threads. If none of them touches what
//    another writes, and no load is suspect, that is all.
// 2. Otherwise the launch is undone and runs on one thread, where every access meets all others.
// 3. If loads are suspect, it runs again with other values for them. Where the memory ends up the
//    same, those values are not used, and the race is harmless.
#include <deque>

#include "backup.h"
#include "footprint.h"
#include "grid.h"
#include "races/detector.h"

namespace emu {

// One run of a launch, with its observers.
struct Run {
  struct OfThread {
    Detector detector;
    Footprint footprint;
    OfThread(const Launch& launch, Overlaps* overlaps, Alteration* alteration)
        : detector(launch, overlaps, alteration), footprint(launch) {}
  };

  const Launch launch;
  std::deque<OfThread> threads;
  Batch total;

  Run(const Launch& settings, Outcome& outcome, Backup& backup, Overlaps* overlaps,
      Alteration* alteration = nullptr)
      : launch(settings) {
    std::vector<MakeObservers> makers;
    for (u32 i = 0; i < (overlaps ? launch.host_threads : 1); i++)
      makers.push_back(
          [&, &own = threads.emplace_back(launch, overlaps, alteration)](Cluster& cluster) {
            auto races = std::make_unique<RaceObserver>(cluster, own.detector);
            Observers all;
            if (launch.counts) all.push_back(make_counter(launch.counts));
            if (launch.records_touches) all.push_back(own.footprint.observer(races->ordering));
            all.push_back(backup.observer()), all.push_back(std::move(races));
            return all;
          });
    outcome.clusters_run = 0;
    total = Grid{launch, outcome}.run(makers);
    for (OfThread& each : threads) each.detector.retire();
  }

  bool has_stray_write() const {
    return std::any_of(threads.begin(), threads.end(),
                       [](const OfThread& each) { return each.detector.has_stray_write; });
  }

  bool has_suspects() const {
    return std::any_of(threads.begin(), threads.end(),
                       [](const OfThread& each) { return !each.detector.suspects.races.empty(); });
  }

  bool ends_as(const Run& other) const {
    const auto ending = [](const Batch& batch) {
      const Fault fault = batch.faults.empty() ? Fault{NONE} : batch.faults[0];
      return std::tuple(batch.finished, batch.is_over_limit, fault.cause, fault.actor.op,
                        fault.address);
    };
    return ending(total) == ending(other.total);
  }
};

// Adds the race of a suspect load whose value is used, if there is one.
static void judge_suspects(Run& run, Outcome& outcome, Backup& backup) {
  std::vector<Fault>& faults = run.total.faults;
  const auto is_final = [](const Fault& fault) {
    return (fault.cause == RACE && fault.hazard != AFTER_EXIT) || fault.cause == NO_MEMORY ||
           fault.cause == TOO_LARGE;
  };
  if (run.total.is_over_limit || std::any_of(faults.begin(), faults.end(), is_final)) return;
  Launch again = run.launch;
  again.counts = nullptr, again.records_touches = false, again.is_quiet = again.alters_loads = true;
  again.work_limit = 2 * run.total.work + (1 << 24);  // an altered value may keep a loop going
  const Suspects& suspects = run.threads[0].detector.suspects;
  // Contested bytes are judged when they are read, so each run gets the same ones.
  const std::vector<Contest>& contests = run.threads[0].detector.contests;
  const auto on_host = [](const Contest& each) {
    return reinterpret_cast<char*>(each.start & ~DEVICE_BIT);
  };
  std::vector<char> contested;
  for (const Contest& each : contests)
    contested.insert(contested.end(), on_host(each), on_host(each) + (each.end - each.start));
  const u64 digest = backup.digest();
  const auto is_used = [&](u32 op) {
    for (auto values : {Alteration::RIVAL, Alteration::LARGE, Alteration::ZERO}) {
      Alteration alteration(suspects, op, values);
      backup.restore();
      const Run altered(again, outcome, backup, nullptr, &alteration);
      // A store that a later one hides here could come last on a GPU. A guard's are all alike.
      const bool stores_alike = values == Alteration::RIVAL || altered.threads[0].detector.stores ==
                                                                   run.threads[0].detector.stores;
      if (!altered.ends_as(run) || !stores_alike) return true;
      const char* saved = contested.data();
      for (const Contest& each : contests)
        memcpy(on_host(each), saved, each.end - each.start), saved += each.end - each.start;
      if (backup.digest() != digest) return true;
    }
    return false;
  };
  if (!is_used(ALL)) return;
  const auto& races = suspects.races;
  const auto used = races.size() == 1
                        ? races.begin()
                        : std::find_if(races.begin(), races.end(),
                                       [&](const auto& each) { return is_used(each.op); });
  faults.push_back((used == races.end() ? races.begin() : used)->fault);
}

static void report(Run& run, Outcome& outcome) {
  static thread_local std::vector<Touch> touches;
  static thread_local std::vector<Contest> contests;
  touches = {}, contests = {};
  for (const auto& [detector, footprint] : run.threads) {
    touches.insert(touches.end(), footprint.touches.begin(), footprint.touches.end());
    contests.insert(contests.end(), detector.contests.begin(), detector.contests.end());
    outcome.waits_before_trigger |= detector.waits_before_trigger;
  }
  Footprint::merge(touches);
  std::sort(contests.begin(), contests.end(), [](auto& a, auto& b) { return a.start < b.start; });
  size_t count = 0;
  for (const Contest& each : contests)
    if (count && contests[count - 1].end == each.start &&
        contests[count - 1].actor.op == each.actor.op)
      contests[count - 1].end = each.end;
    else
      contests[count++] = each;
  outcome.touches = touches.data(), outcome.touch_count = touches.size();
  outcome.contests = contests.data(), outcome.contest_count = count;
  outcome.clusters_run = run.total.finished, outcome.work = run.total.work;
  outcome.is_over_limit = run.total.is_over_limit;
  for (const auto* faults : {&run.total.faults, &run.total.undefined})
    for (const Fault& fault : *faults)
      if (outcome.fault_count < MAX_FAULTS) outcome.faults[outcome.fault_count++] = fault;
}

static void run_launch(Launch launch, Outcome& outcome) {
  Backup backup(launch);
  const std::vector<u8> everywhere(launch.region_count, true);
  // The counts have no lock.
  bool is_parallel =
      !(launch.communicates || launch.is_serial || launch.counts) && launch.cluster_count > 1;
  for (;; backup.restore(), launch.is_quiet = true, launch.counts = nullptr) {
    Overlaps overlaps(launch);
    Run run(launch, outcome, backup, is_parallel ? &overlaps : nullptr);
    if (run.has_stray_write()) {
      launch.is_writable = everywhere.data();
    } else if (is_parallel && (overlaps.are_found || run.has_suspects())) {
      is_parallel = false, outcome.needs_serial = true;
    } else {
      if (run.has_suspects()) judge_suspects(run, outcome, backup);
      return report(run, outcome);
    }
  }
}

// What the outcome points to lasts until the next launch.
extern "C" void emu_launch(const Launch* launch, Outcome* outcome) {
  try {
    return run_launch(*launch, *outcome);
  } catch (const Fault& fault) {
    outcome->faults[0] = fault;
  } catch (const std::bad_alloc&) {
    outcome->faults[0] = {NO_MEMORY};
  }
  outcome->fault_count = 1;
}

}  // namespace emu
