// One request, held against the earlier accesses to its lines and then added to them.
#pragma once
#include "detector.h"

namespace emu {

class Check {
 public:
  Check(RaceObserver&, WarpState&, const Request&);
  void run();

 private:
  // check.cpp
  template <class Visit>
  void each_line(Visit);
  void enter(u64 address);
  u64 differing_bytes(Pattern, u64 address) const;
  void read(Pattern);
  void write(Pattern, u64 differing);
  void update(Pattern, u64 differing);
  bool postpone();
  void record_postponed();
  // conflicts.cpp
  bool is_settled(const Record& record) const {
    return record.by.clock <= settled && record.is_local && shadow.share_block(record.by, me);
  }
  bool is_known(const Record&, Pattern);
  u32 unknown_lanes(const Record&, u32 theirs, u32 lane, Hazard&);
  template <class Report>
  u64 each_race(const Record&, Pattern, u64 bytes, Report);
  u64 known_echoes(u32 lane, u64 bytes);
  void read_changes(Pattern);
  u64 meet_strongs(Pattern, u64 bytes, u64 differing);
  u64 meet_weak(const Record&, Pattern, u64 bytes);
  void meet_list(List, Pattern, u64 bytes);
  u64 overwrite(List, Pattern, u64 bytes, u64 contested);
  void meet_narrow_strongs(Pattern);
  // reports.cpp
  Fault race(const Record&, u32 theirs, u32 lane, u64 bytes, Hazard);
  u32 distance_to(const Source&) const;
  Suspect suspect_for(const Source& reader, u32 lanes, u64 bytes) const;
  template <class MakeFault>
  void report(const Source& reader, const Suspect&, u32 distance, MakeFault);
  void report_read(const Record&, u32 theirs, u32 lane, u64 bytes, Hazard);
  void report_write(const Record&, u32 theirs, u32 lane, u64 bytes, Hazard);
  void read_contested(Pattern);
  void read_unwritten(Pattern);
  std::unordered_map<u64, Fault>& contests();

  RaceObserver& observer;
  Detector& detector;
  Ordering& ordering;
  WarpState& w;
  const Request& request;
  const u16 traits;
  Shadow& shadow;
  Source me;
  Fence fence;  // the proxy fence that must follow a thread's writes before this access, or MEMORY
  u32 settled;  // see Ordering::settled. 0 if this access needs more than that
  // The volatile accesses of one warp keep their order, as the classic warp reduction expects. That
  // is no help if two lanes store to one place.
  bool keeps_order_in_warp;
  u32 reported_lanes = 0;  // of the record that meet_weak has seen
  Line* line = nullptr;
  u64 line_address = 0;
};

}  // namespace emu
