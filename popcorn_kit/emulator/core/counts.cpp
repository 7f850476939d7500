// What a warp's access costs by the rules of NVIDIA's programming guide, for `pk profile`.
#include "cluster.h"

namespace emu {

constexpr u32 SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4;

// Adds a value to a short list unless it is there. Returns whether it was new.
static bool add_distinct(u64* values, u32& count, u64 value) {
  for (u32 i = count; i--;)
    if (values[i] == value) return false;
  values[count++] = value;
  return true;
}

static u32 most_at_one_address(u32 mask, const u64* addresses) {
  u32 most = 0;
  FOR_LANES(lane, mask) {
    u32 same = 0;
    FOR_LANES(other, mask) same += addresses[other] == addresses[lane];
    most = std::max(most, same);
  }
  return most;
}

static void count_global(Counts& counts, u32 mask, u32 size, const u64* addresses) {
  u64 sectors[LANES], places[LANES];
  u32 sector_count = 0, place_count = 0;
  FOR_LANES(lane, mask) {
    add_distinct(sectors, sector_count, addresses[lane] / SECTOR_BYTES);
    add_distinct(places, place_count, addresses[lane]);
  }
  counts.global_requests++, counts.global_bytes += __builtin_popcount(mask) * size;
  counts.sectors += sector_count;
  counts.needed_sectors += (place_count * size + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

// The passes beyond the first that these lanes need. Lanes that use one word share a pass.
static u32 bank_conflicts(u32 mask, const u64* addresses) {
  u64 words[LANES];
  u32 count = 0, passes[BANKS] = {}, most = 1;
  FOR_LANES(lane, mask) {
    const u64 word = addresses[lane] / BANK_BYTES;
    // A wide access is aligned, so if its first bank is free of conflicts, all of them are.
    if (add_distinct(words, count, word)) most = std::max(most, ++passes[word % BANKS]);
  }
  return most - 1;
}

// A pass moves 128 bytes, so 8-byte accesses go by half warps and 16-byte ones by quarters.
static void count_shared(Counts& counts, u32 mask, u32 size, const u64* addresses) {
  const u32 lanes = size <= BANK_BYTES ? LANES : BANKS * BANK_BYTES / size;
  for (u32 first = 0; first < LANES; first += lanes)
    counts.bank_conflicts += bank_conflicts(mask & (ALL >> (LANES - lanes) << first), addresses);
  counts.shared_requests++, counts.shared_bytes += __builtin_popcount(mask) * size;
}

struct Counter : Observer {
  Counts* of_ops;
  explicit Counter(Counts* of_ops) : of_ops(of_ops) {}

  void accesses(WarpState& w, const Request& request) override {
    if (request.is_range || request.path == MATRIX) return;
    Counts& counts = of_ops[w.pc];
    const u32 mask = request.mask, size = request.size;
    if (request.space == GLOBAL) count_global(counts, mask, size, request.addresses);
    if (request.space == SHARED) count_shared(counts, mask, size, request.addresses);
    if (request.space == LOCAL) counts.local_bytes += __builtin_popcount(mask) * size;
    if (request.kind == ATOMIC)
      counts.atomic_conflicts += most_at_one_address(mask, request.addresses) - 1;
  }
};

std::unique_ptr<Observer> make_counter(Counts* counts) { return std::make_unique<Counter>(counts); }

}  // namespace emu
