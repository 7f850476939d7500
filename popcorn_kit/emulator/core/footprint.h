// The ranges of global memory that each instruction of a launch has accessed.
#pragma once
#include <tuple>

#include "races/ordering.h"

namespace emu {

class Footprint {
 public:
  explicit Footprint(const Launch& launch) : latest(launch.op_count) {}

  std::unique_ptr<Observer> observer(const Ordering& ordering) {
    return std::make_unique<Recorder>(*this, ordering);
  }

  // Sorts the ranges, and joins those of one instruction that touch.
  static void merge(std::vector<Touch>& touches) {
    const auto source = [](const Touch& each) {
      return std::tuple(each.op, each.kind, each.is_early);
    };
    std::sort(touches.begin(), touches.end(), [&](const Touch& a, const Touch& b) {
      return std::tuple(source(a), a.start) < std::tuple(source(b), b.start);
    });
    size_t count = 0;
    for (const Touch& each : touches)
      if (count && source(touches[count - 1]) == source(each) &&
          touches[count - 1].end >= each.start)
        touches[count - 1].end = std::max(touches[count - 1].end, each.end);
      else
        touches[count++] = each;
    touches.resize(count);
  }

  std::vector<Touch> touches;

 private:
  struct Recorder : Observer {
    Footprint& footprint;
    const Ordering& ordering;
    Recorder(Footprint& footprint, const Ordering& ordering)
        : footprint(footprint), ordering(ordering) {}

    void accesses(WarpState& w, const Request& request) override {
      if (request.space != GLOBAL) return;
      const u32 early = w.cluster->launch.starts_early ? ordering.early_lanes(w) : 0;
      if (request.step == request.size && (!early || early == ALL)) {
        const u64 start = request.addresses[0];
        return footprint.add(
            {start, start + LANES * request.size, w.pc, request.kind, bool(early)});
      }
      FOR_LANES(lane, request.mask) {
        const u64 start = request.addresses[lane];
        footprint.add({start, start + request.size, w.pc, request.kind, bool(early >> lane & 1)});
      }
    }
  };

  void add(Touch touch) {
    if (latest[touch.op] < touches.size()) {
      Touch& last = touches[latest[touch.op]];
      if (last.op == touch.op && last.kind == touch.kind && last.is_early == touch.is_early &&
          last.start <= touch.start && touch.start <= last.end)
        return void(last.end = std::max(last.end, touch.end));
    }
    if (touches.size() >= capacity)
      merge(touches), capacity = std::max(capacity, 2 * touches.size());
    latest[touch.op] = touches.size();
    touches.push_back(touch);
  }

  std::vector<size_t> latest;  // for each op, the range that it is likely to extend
  size_t capacity = 1 << 16;
};

}  // namespace emu
