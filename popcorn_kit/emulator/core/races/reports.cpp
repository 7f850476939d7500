// What becomes of a race: a fault, a suspect load, or contested bytes.
#include "check.h"

namespace emu {

constexpr size_t MAX_SUSPECTS = 1 << 23;

// Whether the reader's value can be altered, to see if it is used.
static bool is_plain_load(const Source& reader) {
  return reader.path == THREAD && !(reader.kind & WRITES);
}

std::unordered_map<u64, Fault>& Check::contests() {
  return request.space == SHARED ? observer.shared_contests : detector.global_contests;
}

Fault Check::race(const Record& record, u32 theirs, u32 lane, u64 bytes, Hazard hazard) {
  Fault fault{RACE, hazard, request.space};
  fault.address = line_address + __builtin_ctzll(bytes);
  fault.actor = detector.actor_of(me, lane);
  const u32 on_first = record.lanes_on(bytes & -bytes) & theirs;
  fault.other = detector.actor_of(record.by, lowest_bit(on_first ? on_first : theirs));
  return fault;
}

u32 Check::distance_to(const Source& other) const {
  return other.cluster != me.cluster      ? 3
         : !shadow.share_block(other, me) ? 2
                                          : other.warp != me.warp;
}

template <class MakeFault>
void Check::suspect(const Source& reader, u32 lanes, u64 bytes, u32 first_clock, u32 distance,
                    MakeFault make_fault) {
  if (!is_plain_load(reader)) return note(*w.cluster, make_fault());
  Suspects& suspects = detector.suspects;
  const auto race = std::find_if(suspects.races.begin(), suspects.races.end(),
                                 [&](const auto& each) { return each.op == reader.op; });
  if (race == suspects.races.end())
    suspects.races.push_back({reader.op, distance, make_fault()});
  else if (distance > race->distance)
    *race = {reader.op, distance, make_fault()};
  const Suspect load{detector.clusters[reader.cluster],
                     line_key(request, line_address),
                     reader.warp,
                     reader.op,
                     lanes,
                     first_clock,
                     reader.clock,
                     bytes};
  const u64 key = Suspects::key(load.cluster, load.warp, load.op, load.line);
  if (const auto found = suspects.loads.find(key); found != suspects.loads.end()) {
    Suspect& known = found->second;
    if (known.cluster == load.cluster && known.line == load.line && known.warp == load.warp &&
        known.op == load.op && known.first_clock == first_clock && known.last_clock == reader.clock)
      return void((known.lanes |= lanes, known.bytes |= bytes));
  }
  if (suspects.loads.size() == MAX_SUSPECTS) throw Fault{NO_MEMORY};
  suspects.loads.emplace(key, load);
}

// This access reads what the record wrote.
void Check::report_read(const Record& record, u32 theirs, u32 lane, u64 bytes, Hazard hazard) {
  suspect(me, 1u << lane, bytes, me.clock, distance_to(record.by),
          [&] { return race(record, theirs, lane, bytes, hazard); });
}

// This access writes what the record read or wrote.
void Check::report_write(const Record& record, u32 theirs, u32 lane, u64 bytes, Hazard hazard) {
  const Source& by = record.by;
  const auto fault = [&] { return race(record, theirs, lane, bytes, hazard); };
  if (by.kind & WRITES) {
    if ((traits | detector.launch.ops[by.op].traits) & OBSERVES) note(*w.cluster, fault());
    if (!line->contested || distance_to(by) > line->contest_distance)
      contests()[line_key(request, line_address)] = fault(),
                                   line->contest_distance = distance_to(by);
    line->contested |= bytes;
    return;
  }
  // The record may stand for earlier instances of its load, of which this lane knows some.
  u32 first = by.cluster == me.cluster ? 1 : by.clock;
  for (u32 last = by.clock; first < last;) {
    const u32 middle = first + (last - first) / 2;
    const bool is_unknown =
        ordering.unknown_lanes(w, lane, {by.cluster, by.agent, middle, theirs}, OBSERVED);
    is_unknown ? last = middle : first = middle + 1;
  }
  suspect(by, theirs, bytes, first, distance_to(by), fault);
}

void Check::read_contested(Pattern mine) {
  const u64 bytes = mine.bytes & line->contested;
  suspect(me, mine.lanes_on(bytes), bytes, me.clock, line->contest_distance,
          [&] { return contests()[line_key(request, line_address)]; });
}

void Check::read_unwritten(Pattern mine) {
  for (const Fault& known : w.cluster->notes)  // a fault is costly to make
    if (known.cause == UNWRITTEN_SHARED && known.actor.op == w.pc) return;
  const u64 bytes = mine.bytes & ~line->initialized;
  const u32 lane = lowest_bit(mine.lanes_on(bytes & -bytes));
  const Access access{SHARED, request.kind};
  note(*w.cluster,
       access_fault(w, lane, UNWRITTEN_SHARED, access, line_address + __builtin_ctzll(bytes)));
}

}  // namespace emu
