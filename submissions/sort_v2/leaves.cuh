// Sorting a leaf: a stretch of keys that fits in shared memory, and whose place is known.
//
// The keys of a leaf lie close together, so it is a counting sort over about as many bins as keys.
// Where a bin stands for several keys, each element then finds its rank among the few in its bin.
#pragma once
#include "keys.cuh"

namespace leaves {

constexpr int LEAF_THREADS = 512;  // %CHOICE% LEAF_THREADS leafthreads 256,512,1024
constexpr int LEAF_RESIDENT = 2;   // %CHOICE% LEAF_RESIDENT leaves 2,3
constexpr int LEAF_ITEMS = 16, CAPACITY = LEAF_THREADS * LEAF_ITEMS;
constexpr int OWN_BINS = 20;  // an odd number of 16-byte accesses has no bank conflicts
constexpr int BINS = LEAF_THREADS * OWN_BINS;
constexpr unsigned MAX_RANKED = 128;  // ranking is quadratic, so a fuller bin needs another way

struct Leaf {
  unsigned start, count;
};

struct Shared {
  unsigned zero[4];  // the end of the bin before the first
  alignas(16) unsigned ends[BINS];
  unsigned sorted[CAPACITY + 1];
};

// Turns the counts into starts. Returns whether one of this thread's bins is too full to rank.
__device__ inline bool scan_bins(unsigned* counts) {
  uint4* own = reinterpret_cast<uint4*>(counts + threadIdx.x * OWN_BINS);
  unsigned sum = 0, bits = 0;
#pragma unroll
  for (int k = 0; k < OWN_BINS / 4; k++) {
    const uint4 four = own[k];
    sum += four.x + four.y + four.z + four.w, bits |= four.x | four.y | four.z | four.w;
  }
  sum = block_exclusive_scan(sum, Sum{});
#pragma unroll
  for (int k = 0; k < OWN_BINS / 4; k++) {
    const uint4 four = own[k];
    own[k] = {sum, sum + four.x, sum + four.x + four.y, sum + four.x + four.y + four.z};
    sum += four.x + four.y + four.z + four.w;
  }
  return bits >= MAX_RANKED;
}

// Every comparison puts the smaller key first, so the places past `count` need no padding.
__device__ inline void bitonic_sort(unsigned* keys, unsigned count) {
  for (unsigned run = 1; run < count; run *= 2)
    for (unsigned step = run; step; step /= 2) {
      for (unsigned pair = threadIdx.x; pair < CAPACITY / 2; pair += LEAF_THREADS) {
        const unsigned low = 2 * pair - (pair & (step - 1));
        const unsigned high = low ^ (step == run ? 2 * run - 1 : step);
        if (high >= count) continue;
        const unsigned a = keys[low], b = keys[high];
        keys[low] = min(a, b), keys[high] = max(a, b);
      }
      __syncthreads();
    }
}

// `source` may be `out`.
__global__ void __launch_bounds__(LEAF_THREADS, LEAF_RESIDENT)
    sort_leaves(const unsigned* source, float* out, const Leaf* __restrict__ leaves) {
  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  unsigned *const ends = shared.ends, *const sorted = shared.sorted;
  const auto [start, count] = leaves[blockIdx.x];
  const int remaining = count - threadIdx.x;
  source += start, out += start;

  unsigned keys[LEAF_ITEMS];
  Range range{};
#pragma unroll
  for (int k = 0; k < LEAF_ITEMS; k++)
    keys[k] = source[min(k * LEAF_THREADS + threadIdx.x, count - 1)];
#pragma unroll
  for (int k = 0; k < OWN_BINS / 4; k++) memory[1 + k * LEAF_THREADS + threadIdx.x] = {};
  if (threadIdx.x == 0) memory[0] = {}, sorted[count] = ~0u;
#pragma unroll
  for (const unsigned key : keys) range.add(key);
  const auto bin_of = LinearBins<BINS>::over(block_range(range));

#pragma unroll
  for (int k = 0; k < LEAF_ITEMS; k++)
    if (k * LEAF_THREADS < remaining) atomicAdd(ends + bin_of(keys[k]), 1);
  __syncthreads();
  const bool has_full_bin = __syncthreads_or(scan_bins(ends));
#pragma unroll
  for (int k = 0; k < LEAF_ITEMS; k++)
    if (k * LEAF_THREADS < remaining) sorted[atomicAdd(ends + bin_of(keys[k]), 1)] = keys[k];
  __syncthreads();

  if (!bin_of.has_bin_for_each_key()) {
    bool is_unsorted = false;  // with many duplicates, each bin may still have only one key
    for (unsigned at = threadIdx.x; at < count && !is_unsorted; at += LEAF_THREADS)
      is_unsorted = sorted[at] > sorted[at + 1];
    if (__syncthreads_or(is_unsorted)) {
      if (!has_full_bin) {
        for (unsigned at = threadIdx.x; at < count; at += LEAF_THREADS) {
          const unsigned key = sorted[at], *end = ends + bin_of(key);
          unsigned place = end[-1];
#pragma unroll 1
          for (unsigned other = place; other < *end; other++)
            place += other < at ? sorted[other] <= key : sorted[other] < key;
          out[place] = value_of(key);
        }
        return;
      }
      bitonic_sort(sorted, count);
    }
  }
#pragma unroll
  for (int k = 0; k < LEAF_ITEMS; k++)
    if (k * LEAF_THREADS < remaining)
      __stcs(out + k * LEAF_THREADS + threadIdx.x,
             value_of(sorted[k * LEAF_THREADS + threadIdx.x]));
}

inline void sort(const unsigned* source, float* out, const Leaf* leaves, unsigned count) {
  cudaFuncSetAttribute(sort_leaves, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
  if (count) sort_leaves<<<count, LEAF_THREADS, sizeof(Shared)>>>(source, out, leaves);
}

}  // namespace leaves
