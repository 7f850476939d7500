// A radix sort, least significant byte first, for any floats.
#pragma once
#include "keys.cuh"

constexpr int DIGITS = 256;
static_assert(DIGITS == THREADS, "a thread looks after one digit");

__device__ inline unsigned digit_of(float value, int shift) { return key_of(value) >> shift & 255; }

// Like __match_any_sync, but faster: that one loops over the distinct values.
__device__ inline unsigned lanes_with_digit(unsigned digit) {
  unsigned lanes = ~0u;
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    const unsigned set = __ballot_sync(~0u, digit & bit);
    lanes &= digit & bit ? set : ~set;
  }
  return lanes;
}

// The table has a row for each digit, so that its prefix sums are places in the output.
__global__ void __launch_bounds__(THREADS)
    count_digits(const float* __restrict__ x, unsigned size, int shift, unsigned* table) {
  __shared__ unsigned counts[DIGITS];
  counts[threadIdx.x] = 0;
  const unsigned first = blockIdx.x * TILE + threadIdx.x;
  float values[ITEMS];  // loaded first, since no load moves past an atomic
#pragma unroll
  for (int k = 0; k < ITEMS; k++) values[k] = x[min(first + k * THREADS, size - 1)];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ITEMS; k++)
    if (first + k * THREADS < size) atomicAdd(counts + digit_of(values[k], shift), 1);
  __syncthreads();
  table[threadIdx.x * gridDim.x + blockIdx.x] = counts[threadIdx.x];
}

// Sorts a tile in shared memory first, so that each digit's elements are stored side by side.
__global__ void __launch_bounds__(THREADS)
    scatter_digits(const float* __restrict__ x, float* __restrict__ out, unsigned size, int shift,
                   const unsigned* __restrict__ table) {
  __shared__ unsigned counts[WARPS][DIGITS], to_output[DIGITS];
  __shared__ float sorted[TILE];
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, start = blockIdx.x * TILE;
  float values[ITEMS];
  unsigned ranks[ITEMS];
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const unsigned at = start + (warp * ITEMS + k) * 32 + lane;
    values[k] = at < size ? x[at] : value_of(~0u);  // the padding stays at the tile's end
  }
  for (int digit = lane; digit < DIGITS; digit += 32) counts[warp][digit] = 0;
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const unsigned digit = digit_of(values[k], shift), equal = lanes_with_digit(digit);
    __syncwarp();
    ranks[k] = counts[warp][digit] + __popc(equal & (1u << lane) - 1);
    __syncwarp();
    if (equal >> lane == 1) counts[warp][digit] = ranks[k] + 1;
  }
  __syncthreads();

  unsigned total = 0;
  for (int other = 0; other < WARPS; other++) total += counts[other][threadIdx.x];
  unsigned place = block_exclusive_scan(total, Sum{});
  to_output[threadIdx.x] = table[threadIdx.x * gridDim.x + blockIdx.x] - place;
  for (int other = 0; other < WARPS; other++) {
    const unsigned count = counts[other][threadIdx.x];
    counts[other][threadIdx.x] = place;
    place += count;
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ITEMS; k++)
    sorted[counts[warp][digit_of(values[k], shift)] + ranks[k]] = values[k];
  __syncthreads();
  for (unsigned at = threadIdx.x; at < min(size - start, TILE); at += THREADS)
    out[to_output[digit_of(sorted[at], shift)] + at] = sorted[at];
}

inline unsigned table_tiles(unsigned size) { return tile_count(size_t(tile_count(size)) * DIGITS); }

// `spare` is as large as `out`, and `table` has table_tiles(size) tiles.
inline void radix_sort(const float* x, float* out, unsigned size, float* spare, unsigned* table,
                       unsigned* tile_sums) {
  // The table's padding is scanned too, though nothing reads the result.
  cudaMemsetAsync(table + size_t(table_tiles(size) - 1) * TILE, 0, TILE * sizeof(unsigned));
  for (int shift = 0; shift < 32; shift += 8) {
    float* target = shift % 16 ? out : spare;
    count_digits<<<tile_count(size), THREADS>>>(x, size, shift, table);
    exclusive_scan(table, table_tiles(size), tile_sums);
    scatter_digits<<<tile_count(size), THREADS>>>(x, target, size, shift, table);
    x = target;
  }
}
