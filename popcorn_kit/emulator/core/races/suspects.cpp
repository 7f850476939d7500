#include "suspects.h"

#include "../cluster.h"

namespace emu {

constexpr size_t MAX_SUSPECTS = 1 << 22;

void Suspects::add(const Suspect& load) {
  Suspect* known = nullptr;
  for (auto [each, end] = loads.equal_range(load.key()); each != end && !known; each++)
    if (Suspect& other = each->second; other.is_at(load) && other.comes_first == load.comes_first &&
                                       other.first_clock == load.first_clock &&
                                       other.last_clock == load.last_clock)
      known = &other;
  if (!known && loads.size() == MAX_SUSPECTS) throw Fault{NO_MEMORY};
  if (!known) return void(loads.emplace(load.key(), load));
  known->lanes |= load.lanes, known->bytes |= load.bytes, known->rival_bytes |= load.rival_bytes;
  for (u64 rest = load.rival_bytes; rest; rest &= rest - 1)
    known->rival[__builtin_ctzll(rest)] = load.rival[__builtin_ctzll(rest)];
}

// Global memory is the same for all clusters, and its addresses are larger than any key of shared
// memory.
static u64 history_key(u64 cluster, u64 line) {
  return line >> 32 ? line : ~(cluster << 32 | line);
}

Alteration::Alteration(const Suspects& suspects, u32 op, Values values)
    : suspects(suspects), op(op), values(values) {
  for (const auto& [key, load] : suspects.loads)
    if (values == RIVAL && !load.comes_first) histories[history_key(load.cluster, load.line)];
}

// Null unless a suspect needs it. It is brought up to date with the memory.
Alteration::History* Alteration::history_of(const WarpState& w, const Request& request,
                                            u64 address) {
  const auto found = histories.find(history_key(w.cluster->index, line_of(address)));
  if (found == histories.end()) return nullptr;
  History& history = found->second;
  const Region region = request.space == SHARED
                            ? Region{request.target << RANK_SHIFT, w.cluster->shared_bytes}
                            : w.cluster->launch.regions[request.target];
  const u64 line = line_of(address), start = std::max(line, region.start);
  char now[LINE_BYTES] = {};
  memcpy(now + (start - line), request.place(start),
         std::min(line + LINE_BYTES, region.start + region.size) - start);
  if (!history.unit)
    memcpy(history.previous, now, LINE_BYTES), history.unit = LINE_BYTES;
  else
    for (u32 i = 0; i < LINE_BYTES; i += history.unit)
      if (memcmp(now + i, history.seen + i, history.unit))
        memcpy(history.previous + i, history.seen + i, history.unit);
  memcpy(history.seen, now, LINE_BYTES);
  return &history;
}

void Alteration::before_write(const WarpState& w, const Request& request) {
  FOR_LANES(lane, histories.empty() ? 0 : request.mask) {
    const u64 start = request.addresses[lane];
    for (u64 at = start; at < start + request.size; at = (at | (LINE_BYTES - 1)) + 1)
      if (History* history = history_of(w, request, at))
        history->unit = request.is_range ? 4 : request.size;
  }
}

void Alteration::alter(const WarpState& w, const Request& request, u32 clock, char* loaded) {
  // A guard's value is used, but it is harmless if all that it can really load gives one result.
  const bool is_guard = w.cluster->launch.ops[w.pc].traits & GUARDS;
  if ((op != ALL && op != w.pc) || (is_guard && values != RIVAL)) return;
  FOR_LANES(lane, request.mask) {
    const u64 address = request.addresses[lane];
    const u32 offset = address % LINE_BYTES;
    const Suspect here{w.cluster->index, line_of(address), w.number, w.pc, 0, 0, false, 0, 0};
    char* value = loaded + lane * request.size;
    const bool is_zero = std::all_of(value, value + request.size, [](char byte) { return !byte; });
    // Large values differ from load to load, or they could cancel out.
    const u64 noise = (here.key() + address) * 0x9e3779b97f4a7c15;
    for (auto [each, end] = suspects.loads.equal_range(here.key()); each != end; each++) {
      const Suspect& load = each->second;
      if (!load.is_at(here) || !(load.lanes >> lane & 1) || clock < load.first_clock ||
          clock > load.last_clock)
        continue;
      const History* history = load.comes_first ? nullptr : history_of(w, request, address);
      for (u32 i = 0, at = offset; i < request.size; i++, at++) {
        if (!(load.bytes >> at & 1)) continue;
        if (values == LARGE)
          value[i] = 0x70 | (noise >> (60 - i % 8 * 4) & 7);
        else if (values == ZERO)
          value[i] = -is_zero;
        else if (history)
          value[i] = history->previous[at];
        else if (!is_guard && (load.rival_bytes >> at & 1))
          value[i] = load.rival[at];
      }
    }
  }
}

}  // namespace emu
