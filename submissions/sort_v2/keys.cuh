// Floats as unsigned keys, and the prefix sums that both sorts need.
#pragma once
#include <cuda_runtime.h>

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int ITEMS = 16, TILE = THREADS * ITEMS;

__host__ __device__ inline unsigned tile_count(size_t count, unsigned tile = TILE) {
  return (count + tile - 1) / tile;
}

// Keys are in the order of the floats, with every NaN last.
__device__ inline unsigned key_of(float value) {
  const int bits = __float_as_int(value);
  return value != value ? ~0u : bits ^ (bits >> 31 | 0x80000000);
}

__device__ inline float value_of(unsigned key) {
  return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000));
}

struct Sum {
  __device__ unsigned operator()(unsigned a, unsigned b) const { return a + b; }
};
struct Max {
  __device__ unsigned operator()(unsigned a, unsigned b) const { return max(a, b); }
};

// Combines the values of the threads before this one, starting from 0.
template <class Combine>
__device__ unsigned block_exclusive_scan(unsigned value, Combine combine) {
  __shared__ unsigned totals[WARPS];
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const unsigned other = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value = combine(value, other);
  }
  __syncthreads();  // an earlier call may still be reading
  if (lane == 31) totals[warp] = value;
  __syncthreads();
  unsigned before = __shfl_up_sync(~0u, value, 1);
  if (lane == 0) before = 0;
  for (unsigned other = 0; other < warp; other++) before = combine(before, totals[other]);
  return before;
}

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

// An exclusive prefix sum of `counts`, in place. Their number is a multiple of TILE.
inline void exclusive_scan(unsigned* counts, unsigned tiles, unsigned* tile_sums) {
  scan_tiles<false><<<tiles, THREADS>>>(counts, tile_sums);
  scan_tile_sums<<<1, THREADS>>>(tile_sums, tiles);
  scan_tiles<true><<<tiles, THREADS>>>(counts, tile_sums);
}
