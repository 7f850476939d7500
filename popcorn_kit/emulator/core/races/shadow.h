// The accesses so far to each line of memory.
#pragma once
#include <stdlib.h>

#include <functional>
#include <vector>

#include "releases.h"

namespace emu {

constexpr u32 LINE_SHIFT = 6, LINE_BYTES = 1 << LINE_SHIFT;

inline u64 line_of(u64 address) { return address & -u64(LINE_BYTES); }
inline u64 byte_mask(u32 offset, u32 size) { return ~0ull >> (LINE_BYTES - size) << offset; }

// Which lanes access which bytes of one line.
struct Pattern {
  static constexpr u8 ALL_ON_ALL = 7;
  u64 bytes = 0;
  u32 lanes = 0;
  u8 shift = ALL_ON_ALL;  // or else the lanes follow each other with 2^shift bytes each
  s8 first = 0;           // the lane that would then have byte 0

  u64 bytes_of(u32 mask) const {
    if (shift == ALL_ON_ALL) return mask & lanes ? bytes : 0;
    u64 found = 0;
    FOR_LANES(lane, mask & lanes) found |= byte_mask((lane - first) << shift, 1 << shift);
    return found & bytes;
  }

  u32 lanes_on(u64 some) const {
    if (shift == ALL_ON_ALL) return some & bytes ? lanes : 0;
    u32 found = 0;
    for (some &= bytes; some;) {
      const u32 index = __builtin_ctzll(some) >> shift;
      found |= 1u << (first + index), some &= ~byte_mask(index << shift, 1 << shift);
    }
    return found;
  }
};

// Who accesses, and how.
struct Source {
  u32 cluster, clock, op, agent;
  u32 since;  // see Event
  u16 warp;
  Kind kind;
  Path path;
};

struct Record : Pattern {
  bool is_echo;   // a strong write that changed nothing
  bool is_local;  // it and all older records in its list are one block's own loads and stores
  Source by;
  u32 next;
  u32 folded;  // so many clusters before its own have made the same read

  Event event(u32 mask) const { return {by.cluster, by.agent, by.clock, mask, by.since}; }
};

enum List : u32 {
  READS,
  CHANGES,  // weak writes that changed the value
  ECHOES,   // later ones that stored the same value again
  STRONGS,
  PAST,  // the accesses to the value before, which an echo could have overwritten
  LISTS,
};

struct Line {
  u64 initialized, contested;  // contested bytes have a value that depends on the order of writes
  u64 unread;                  // since a thread last wrote them
  u64 bytes[LISTS];            // at least those of each list's records
  u32 heads[LISTS];            // newest first
  bool has_strong_write, has_atomic, has_folded;
  // Of the strong accesses: the narrowest scope, and the narrowest that holds all their threads.
  Scope narrowest, spread;
  u8 contest_distance;  // between the threads of the race that is kept for its report
};

// A vector whose new record is written in place, and which grows without a copy.
class Records {
 public:
  Records() { grow(), data[0] = {}; }  // 0 ends a list
  Records(const Records&) = delete;
  ~Records() { free(data); }
  Record& operator[](u32 index) const { return data[index]; }
  u32 size() const { return count; }
  void clear() { count = 1; }
  void swap(Records& other) {
    std::swap(data, other.data), std::swap(count, other.count), std::swap(room, other.room);
  }

  EMU_INLINE Record& add() {
    if (count == room) grow();
    return data[count++];
  }

 private:
  __attribute__((noinline)) void grow() {
    void* larger = room >> 30 ? nullptr : realloc(data, (room = 2 * room + 256) * sizeof(Record));
    if (!larger) throw Fault{NO_MEMORY};
    data = static_cast<Record*>(larger);
  }

  Record* data = nullptr;
  u32 count = 1, room = 0;
};

class Shadow {
 public:
  Shadow(u32 warps_per_block) : warp_block(warps_per_block) {}
  void clear() { lines.clear(), records.clear(), capacity = FIRST_CAPACITY; }
  bool is_full() const { return records.size() >= capacity; }

  bool share_block(const Source& a, const Source& b) const {
    return a.cluster == b.cluster && (a.warp == b.warp || warp_block[a.warp] == warp_block[b.warp]);
  }

  EMU_INLINE void push(Line& line, List list, Pattern pattern, const Source& by,
                       bool is_echo = false) {
    const u32 next = line.heads[list];
    Record& head = records[next];
    line.bytes[list] |= pattern.bytes;
    if (next && !memcmp(&head.by, &by, sizeof by) && head.is_echo == is_echo && !head.folded &&
        merge(head, pattern))
      return;
    const bool is_local = by.path == THREAD && continues(next, by);
    line.heads[list] = records.size();
    Record& record = records.add();
    record.bytes = pattern.bytes, record.lanes = pattern.lanes;
    record.shift = pattern.shift, record.first = pattern.first;
    record.is_echo = is_echo, record.is_local = is_local, record.by = by, record.next = next,
    record.folded = 0;
  }

  // compaction.cpp. Drops the records that are obsolete, or that a newer one repeats.
  void compact(bool are_clusters_ordered, const std::function<bool(const Record&)>& is_obsolete);
  void unfold(Line&);  // gives each cluster its own records of reads again

  std::vector<Line> lines;
  Records records;

 private:
  static constexpr size_t FIRST_CAPACITY = 1 << 15;

  struct BlockOfWarp {
    u8 ranks[512];
    explicit BlockOfWarp(u32 count) {
      for (u32 warp = 0; warp < sizeof ranks; warp++) ranks[warp] = warp / count;
    }
    u8 operator[](u32 warp) const { return ranks[warp]; }
  };

  // Whether a list holds only loads and stores of this source's block.
  EMU_INLINE bool continues(u32 head, const Source& by) const {
    return !head || (records[head].is_local && share_block(records[head].by, by));
  }

  static bool merge(Pattern& into, Pattern other) {
    if (into.shift != other.shift || into.first != other.first) return false;
    if (into.shift == Pattern::ALL_ON_ALL && into.lanes != other.lanes && into.bytes != other.bytes)
      return false;
    into.lanes |= other.lanes, into.bytes |= other.bytes;
    return true;
  }

  Record*& slot_of(const Record&, u32 cluster);
  void drop_repeats(bool are_clusters_ordered);
  void fold();

  const BlockOfWarp warp_block;
  size_t capacity = FIRST_CAPACITY;
  std::vector<Record*> kept, slots;
};

}  // namespace emu
