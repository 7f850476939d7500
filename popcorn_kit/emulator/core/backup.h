// The pages of global memory as they were before a launch wrote them, so that it can run again.
#pragma once
#include <sched.h>

#include <mutex>

#include "cluster.h"
#include "per_region.h"

namespace emu {

class Backup {
 public:
  explicit Backup(const Launch& launch) : launch(launch), states(launch) {}
  ~Backup() {
    const std::lock_guard lock(spare_mutex);
    while (Page* page = pages) {
      pages = page->next;
      if (spare.size() < SPARE_PAGES)
        spare.emplace_back(page);
      else
        delete page;
    }
  }

  std::unique_ptr<Observer> observer() { return std::make_unique<Saver>(*this); }

  void restore() const {
    for (const Page* page = pages; page; page = page->next)
      memcpy(page->place, page->bytes, page->size);
  }

  // A hash of all that differs from the backup.
  u64 digest() const {
    u64 sum = 0;
    for (const Page* page = pages; page; page = page->next)
      if (memcmp(page->place, page->bytes, page->size))
        sum += hash_bytes(u64(page->place), page->place, page->size);
    return sum;
  }

 private:
  static constexpr u32 SHIFT = 12, PAGE_BYTES = 1 << SHIFT;
  enum State : u8 { UNSAVED, SAVING, SAVED };

  struct Page {
    Page* next;
    char* place;
    size_t size;
    char bytes[PAGE_BYTES];
  };

  struct Saver : Observer {
    Backup& backup;
    explicit Saver(Backup& backup) : backup(backup) {}

    void accesses(WarpState&, const Request& request) override {
      if (request.space != GLOBAL || !(request.kind & WRITES)) return;
      if (request.mask == ALL && request.step <= PAGE_BYTES / LANES)
        return backup.save(request, request.addresses[0], request.addresses[LANES - 1]);
      FOR_LANES(lane, request.mask) {
        backup.save(request, request.addresses[lane], request.addresses[lane]);
      }
    }
  };

  void save(const Request& request, u64 first, u64 last) {
    for (u64 page = first >> SHIFT << SHIFT; page < last + request.size; page += PAGE_BYTES) {
      u8& state = states.at(request.target, page);
      if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) != SAVED) save_page(request, page, state);
    }
  }

  __attribute__((noinline)) void save_page(const Request& request, u64 address, u8& state) {
    std::unique_ptr<Page> page = new_page();
    if (!__sync_bool_compare_and_swap(&state, UNSAVED, SAVING)) {
      while (__atomic_load_n(&state, __ATOMIC_ACQUIRE) != SAVED) sched_yield();
      return;
    }
    const Region& region = launch.regions[request.target];
    const u64 start = std::max(address, region.start);
    page->place = request.place(start);
    page->size = std::min(address + PAGE_BYTES, region.start + region.size) - start;
    memcpy(page->bytes, page->place, page->size);
    page->next = __atomic_exchange_n(&pages, page.get(), __ATOMIC_RELAXED);
    page.release();
    __atomic_store_n(&state, SAVED, __ATOMIC_RELEASE);
  }

  static std::unique_ptr<Page> new_page() {
    const std::lock_guard lock(spare_mutex);
    if (spare.empty()) return std::unique_ptr<Page>(new Page);
    std::unique_ptr<Page> page = std::move(spare.back());
    spare.pop_back();
    return page;
  }

  // Pages are kept for the next launch, since a fresh one costs more than the copy.
  static constexpr size_t SPARE_PAGES = 1 << 15;
  static inline std::vector<std::unique_ptr<Page>> spare;
  static inline std::mutex spare_mutex;

  const Launch& launch;
  PerRegion<u8, SHIFT> states;
  Page* pages = nullptr;
};

}  // namespace emu
