// Arrays beside global memory, which take memory only where a launch touches them.
#pragma once
#include <sys/mman.h>

#include <vector>

#include "launch.h"

namespace emu {

// One zeroed T for each 2^SHIFT bytes of each region. Several threads may share it.
template <class T, u32 SHIFT>
class PerRegion {
 public:
  explicit PerRegion(const Launch& launch) : regions(launch.regions), arrays(launch.region_count) {}
  PerRegion(const PerRegion&) = delete;
  ~PerRegion() {
    for (u32 region = 0; region < arrays.size(); region++) release(arrays[region], region);
  }

  // Null until something in this region has been asked for with `at`.
  T* find(u32 region, u64 address) const {
    T* array = __atomic_load_n(&arrays[region], __ATOMIC_SEQ_CST);
    return array ? array + ((address >> SHIFT) - (regions[region].start >> SHIFT)) : nullptr;
  }

  T& at(u32 region, u64 address) {
    if (T* found = find(region, address)) return *found;
    allocate(region);
    return *find(region, address);
  }

 private:
  static constexpr size_t SMALL = 1 << 15;  // calloc might clear a larger array eagerly

  size_t bytes(u32 region) const { return ((regions[region].size >> SHIFT) + 2) * sizeof(T); }

  __attribute__((noinline)) void allocate(u32 region) {
    constexpr int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    const size_t size = bytes(region);
    void* array =
        size <= SMALL ? calloc(size, 1) : mmap(nullptr, size, PROT_READ | PROT_WRITE, FLAGS, -1, 0);
    if (!array || array == MAP_FAILED) throw Fault{NO_MEMORY};
    if (!__sync_bool_compare_and_swap(&arrays[region], nullptr, static_cast<T*>(array)))
      release(array, region);
  }

  void release(void* array, u32 region) {
    if (array) bytes(region) <= SMALL ? free(array) : void(munmap(array, bytes(region)));
  }

  const Region* regions;
  std::vector<T*> arrays;
};

}  // namespace emu
