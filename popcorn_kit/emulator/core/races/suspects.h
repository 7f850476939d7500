// Loads that race, and the other values that show whether theirs are used.
#pragma once
#include <unordered_map>

#include "../observer.h"
#include "shadow.h"

namespace emu {

// Some instances of a load by one warp from one line.
struct Suspect {
  u64 cluster, line;
  u32 warp, op, first_clock, last_clock;
  bool comes_first;  // before the write, in the order that ran
  u32 lanes;
  u64 bytes;
  u64 rival_bytes = 0;  // those for which `rival` has what that later write stored
  char rival[LINE_BYTES] = {};

  u64 key() const {
    return ((cluster * 521 + warp) * 0x9e3779b97f4a7c15 + op) * 0xbf58476d1ce4e5b9 + line;
  }
  bool is_at(const Suspect& other) const {
    return cluster == other.cluster && line == other.line && warp == other.warp && op == other.op;
  }
};

struct Suspects {
  void add(const Suspect&);

  std::unordered_multimap<u64, Suspect> loads;
  // For each load instruction, its first race among those whose threads lie furthest apart. That
  // one's remedy serves the others too.
  struct Race {
    u32 op, distance;
    Fault fault;
  };
  std::vector<Race> races;
};

// Gives the suspects of one instruction, or of ALL, other values.
class Alteration {
 public:
  enum Values {
    RIVAL,  // what the load would get if it and the write changed places
    LARGE,
    ZERO,  // or all ones in place of a zero
  };

  Alteration(const Suspects&, u32 op, Values);
  void before_write(const WarpState&, const Request&);
  void alter(const WarpState&, const Request&, u32 clock, char* values);

 private:
  // A line as it was at its latest access, and each part's value before that last changed.
  struct History {
    u32 unit = 0;  // of the latest write
    char seen[LINE_BYTES], previous[LINE_BYTES];
  };

  History* history_of(const WarpState&, const Request&, u64 address);

  const Suspects& suspects;
  const u32 op;
  const Values values;
  std::unordered_map<u64, History> histories;
};

}  // namespace emu
