// Keeping the records in proportion to the memory that a launch touches.
#include <utility>

#include "shadow.h"

namespace emu {

// Whether the same lanes of the same warp made both, at one instruction, in whichever cluster.
static bool is_alike(const Record& a, const Record& b) {
  return a.bytes == b.bytes && a.lanes == b.lanes && a.shift == b.shift && a.by.op == b.by.op &&
         a.by.agent == b.by.agent && a.is_echo == b.is_echo;
}

// The place in `slots` for records that are alike, and of this cluster unless that is ALL.
Record*& Shadow::slot_of(const Record& record, u32 cluster) {
  const u64 hash = (record.bytes + record.lanes) * 0x9e3779b97f4a7c15 ^ u64(record.by.op) << 40 ^
                   u64(record.by.agent) << 24 ^ cluster;
  for (size_t at = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9 >> 32;; at++) {
    Record*& slot = slots[at & (slots.size() - 1)];
    if (!slot || (is_alike(*slot, record) && (cluster == ALL || slot->by.cluster == cluster)))
      return slot;
  }
}

void Shadow::drop_repeats(bool are_clusters_ordered) {
  slots.assign(size_t(4) << (63 - __builtin_clzll(kept.size())), nullptr);
  for (Record*& each : kept) {
    Record*& newer = slot_of(*each, each->by.cluster);
    if (newer && !each->folded)
      each = nullptr;
    else
      newer = each;
  }
  if (are_clusters_ordered) return;
  // A later access lies in at most one of two clusters, so it races with the other.
  std::fill(slots.begin(), slots.end(), nullptr);
  for (Record*& each : kept) {
    if (!each) continue;
    Record*& newer = slot_of(*each, ALL);
    each->is_local = !newer;  // here: whether it is the first of its kind
    if (newer && !newer->is_local)
      each = nullptr;
    else
      newer = each;
  }
}

// Clusters that follow each other often read the same, and then share a record.
void Shadow::fold() {
  std::fill(slots.begin(), slots.end(), nullptr);
  for (Record*& each : kept) {
    if (!each) continue;
    Record*& newer = slot_of(*each, ALL);
    if (newer && newer->by.clock == each->by.clock &&
        newer->by.cluster - newer->folded - 1 == each->by.cluster) {
      newer->folded += each->folded + 1,
          newer->by.since = std::min(newer->by.since, each->by.since);
      each = nullptr;
    } else {
      newer = each;
    }
  }
}

void Shadow::unfold(Line& line) {
  for (u32 at = line.heads[READS]; at; at = records[at].next)
    if (const u32 folded = records[at].folded) {
      Record rest = records[at];
      rest.by.cluster--, rest.folded = folded - 1;
      records.add() = rest;
      records[at].folded = 0, records[at].next = records.size() - 1;
    }
  line.has_folded = false;
}

void Shadow::compact(bool are_clusters_ordered,
                     const std::function<bool(const Record&)>& is_obsolete) {
  Records old;
  old.swap(records);
  for (Line& line : lines)
    for (u32 list = 0; list < LISTS; list++) {
      if (!line.heads[list]) continue;
      kept.clear();
      for (u32 at = line.heads[list]; at; at = old[at].next)
        if (old[at].bytes && !is_obsolete(old[at])) kept.push_back(&old[at]);
      if (kept.size() > 2) drop_repeats(are_clusters_ordered);
      if (kept.size() > 2 && are_clusters_ordered && list == READS) fold();
      line.heads[list] = line.bytes[list] = 0;
      for (size_t i = kept.size(); i--;) {
        const Record* each = kept[i];
        if (!each) continue;
        const bool is_local =
            each->by.path == THREAD && !each->folded && continues(line.heads[list], each->by);
        Record& record = records.add() = *each;
        record.is_local = is_local,
        record.next = std::exchange(line.heads[list], records.size() - 1);
        line.bytes[list] |= record.bytes, line.has_folded |= record.folded > 0;
      }
    }
  capacity = std::max(FIRST_CAPACITY, 3 * size_t(records.size()) + lines.size());
}

}  // namespace emu
