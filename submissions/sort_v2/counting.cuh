// A counting sort, for an input that spans fewer floats than it has elements.
//  - A block counts in a window of shared memory that starts at its chunk's lowest key. Other keys
//    go to global memory.
//  - Each block of the output then marks where each key starts, and fills the gaps.
#pragma once
#include "keys.cuh"

namespace counting {

constexpr int THREADS = 256, ITEMS = 16, TILE = THREADS * ITEMS;
constexpr int WINDOW = 24576;             // %CHOICE% WINDOW window 12288,24576
constexpr unsigned MAX_WALK = 16 * TILE;  // a tile with more bins bisects for each element instead

// Sums each tile of `counts`, or with WRITES_PREFIXES replaces each count by its exclusive prefix.
template <bool WRITES_PREFIXES>
__global__ void __launch_bounds__(THREADS) scan_tiles(unsigned* counts, unsigned* tile_sums) {
  uint4* own = reinterpret_cast<uint4*>(counts + size_t(blockIdx.x) * TILE + threadIdx.x * ITEMS);
  uint4 fours[ITEMS / 4];
  unsigned sum = 0;
#pragma unroll
  for (int k = 0; k < ITEMS / 4; k++) {
    const uint4 four = own[k];
    fours[k] = {sum, sum + four.x, sum + four.x + four.y, sum + four.x + four.y + four.z};
    sum = fours[k].w + four.w;
  }
  unsigned before = block_exclusive_scan(sum, Sum{});
  if (WRITES_PREFIXES) {
    before += tile_sums[blockIdx.x];
#pragma unroll
    for (int k = 0; k < ITEMS / 4; k++)
      own[k] = {fours[k].x + before, fours[k].y + before, fours[k].z + before, fours[k].w + before};
  } else if (threadIdx.x == THREADS - 1) {
    tile_sums[blockIdx.x] = before + sum;
  }
}

__global__ void __launch_bounds__(THREADS) scan_tile_sums(unsigned* sums, unsigned count) {
  const unsigned share = tile_count(count, THREADS);
  const unsigned begin = threadIdx.x * share, end = min(begin + share, count);
  unsigned sum = 0;
  for (unsigned at = begin; at < end; at++) sum += sums[at];
  sum = block_exclusive_scan(sum, Sum{});
  for (unsigned at = begin; at < end; at++) {
    const unsigned own = sums[at];
    sums[at] = sum;
    sum += own;
  }
}

__global__ void __launch_bounds__(CHUNK_THREADS)
    count_keys(const float* __restrict__ x, unsigned size, const Range* ranges, unsigned lowest,
               unsigned* bins) {
  extern __shared__ unsigned window[];
  const unsigned chunk = gridDim.x - 1 - blockIdx.x;  // L2 still holds the last chunks
  const Range own = ranges[chunk];
  const unsigned base = own.lowest(), used = min(own.span() + 1, WINDOW);
  for (unsigned at = threadIdx.x; at < used; at += CHUNK_THREADS) window[at] = 0;
  __syncthreads();
  if (own.span() < WINDOW)  // this halves the instructions for a key
    for_each_key(x, size, chunk, [&](unsigned key) { atomicAdd(window + (key - base), 1); });
  else
    for_each_key(x, size, chunk, [&](unsigned key) {
      if (key - base < WINDOW)
        atomicAdd(window + (key - base), 1);
      else
        atomicAdd(bins + (key - lowest), 1);
    });
  __syncthreads();
  for (unsigned at = threadIdx.x; at < used; at += CHUNK_THREADS)
    if (const unsigned count = window[at]) atomicAdd(bins + (base - lowest + at), count);
}

// The bin of the output's element at `place`, which lies in [low, high).
__device__ unsigned bin_of(const unsigned* starts, unsigned place, unsigned low, unsigned high) {
  while (high - low > 1) {
    const unsigned middle = (low + high) / 2;
    if (starts[middle] <= place)
      low = middle;
    else
      high = middle;
  }
  return low;
}

// For each tile of the output, the bin of its first element.
__global__ void __launch_bounds__(THREADS)
    find_first_bins(const unsigned* __restrict__ starts, unsigned bins, unsigned size,
                    unsigned* first_bins) {
  const unsigned tile = blockIdx.x * THREADS + threadIdx.x;
  if (tile <= tile_count(size, TILE))
    first_bins[tile] = bin_of(starts, min(tile * TILE, size - 1), 0, bins);
}

__global__ void __launch_bounds__(THREADS)
    write_keys(const unsigned* __restrict__ starts, const unsigned* __restrict__ first_bins,
               unsigned lowest, float* __restrict__ out, unsigned size) {
  // A thread fills ITEMS neighbours. The padding keeps those of a warp in different banks.
  __shared__ unsigned keys[TILE + TILE / 32];
  const auto key_at = [&](unsigned place) -> unsigned& { return keys[place + place / 32]; };
  const unsigned start = blockIdx.x * TILE, own = threadIdx.x * ITEMS;
  const unsigned first = first_bins[blockIdx.x], last = first_bins[blockIdx.x + 1];
  if (last - first > MAX_WALK) {
    for (unsigned at = start + threadIdx.x; at < min(start + TILE, size); at += THREADS)
      out[at] = value_of(lowest + bin_of(starts, at, first, last + 1));
    return;
  }
#pragma unroll
  for (int k = 0; k < ITEMS; k++) key_at(k * THREADS + threadIdx.x) = lowest + first;
  __syncthreads();
  for (unsigned bin = first + 1 + threadIdx.x; bin <= last; bin += THREADS)
    if (const unsigned at = starts[bin]; at - start < TILE && starts[bin + 1] > at)
      key_at(at - start) = lowest + bin;
  __syncthreads();
  unsigned held[ITEMS], key = 0;
#pragma unroll
  for (int k = 0; k < ITEMS; k++) held[k] = key = max(key, key_at(own + k));
  key = block_exclusive_scan(key, Max{});
#pragma unroll
  for (int k = 0; k < ITEMS; k++) key_at(own + k) = max(key, held[k]);
  __syncthreads();
  float* to = out + start + threadIdx.x;
  const unsigned* from = &key_at(threadIdx.x);
  const int remaining = size - start - threadIdx.x;
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const float value = value_of(from[k * (THREADS + THREADS / 32)]);
    if (k * THREADS < remaining) __stcs(to + k * THREADS, value);
  }
}

struct Scratch {
  unsigned *bins, *tile_sums, *first_bins;

  Scratch(Arena& arena, size_t max_bins) {
    const size_t tiles = tile_count(max_bins, TILE) + 1;
    bins = arena.take<unsigned>(tiles * TILE);
    tile_sums = arena.take<unsigned>(tiles);
    first_bins = arena.take<unsigned>(tiles);
  }
};

inline void sort(const float* x, float* out, unsigned size, Range whole, const Range* chunks,
                 Scratch at) {
  const unsigned bins = whole.span() + 1, tiles = tile_count(bins + 1, TILE);
  const unsigned window_bytes = WINDOW * sizeof(unsigned), out_tiles = tile_count(size, TILE);
  cudaMemsetAsync(at.bins, 0, size_t(tiles) * TILE * sizeof(unsigned));
  cudaFuncSetAttribute(count_keys, cudaFuncAttributeMaxDynamicSharedMemorySize, window_bytes);
  count_keys<<<tile_count(size, CHUNK), CHUNK_THREADS, window_bytes>>>(x, size, chunks,
                                                                       whole.lowest(), at.bins);
  scan_tiles<false><<<tiles, THREADS>>>(at.bins, at.tile_sums);
  scan_tile_sums<<<1, THREADS>>>(at.tile_sums, tiles);
  scan_tiles<true><<<tiles, THREADS>>>(at.bins, at.tile_sums);
  find_first_bins<<<tile_count(out_tiles + 1, THREADS), THREADS>>>(at.bins, bins, size,
                                                                   at.first_bins);
  write_keys<<<out_tiles, THREADS>>>(at.bins, at.first_bins, whole.lowest(), out, size);
}

}  // namespace counting
