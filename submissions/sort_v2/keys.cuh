// Floats as unsigned keys, and what all the kernels do with them.
#pragma once
#include <cuda_runtime.h>

constexpr int CHUNK_THREADS = 1024;
constexpr int CHUNK = 32768;  // %CHOICE% CHUNK chunk 16384,32768,65536

__host__ __device__ inline unsigned tile_count(size_t count, unsigned tile) {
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

// The lowest key is stored inverted, so that both ends start at zero and grow.
struct Range {
  unsigned inverted_lowest, highest;

  __host__ __device__ unsigned lowest() const { return ~inverted_lowest; }
  __host__ __device__ unsigned span() const { return highest - lowest(); }
  __device__ void add(unsigned key) {
    inverted_lowest = max(inverted_lowest, ~key), highest = max(highest, key);
  }
  __device__ void add_atomically(Range other) {
    atomicMax(&inverted_lowest, other.inverted_lowest), atomicMax(&highest, other.highest);
  }
  __device__ Range across_warp() const {
    return {__reduce_max_sync(~0u, inverted_lowest), __reduce_max_sync(~0u, highest)};
  }
};

// The range of all the block's threads. A kernel may call it once.
__device__ inline Range block_range(Range own) {
  __shared__ Range warps[32];
  const unsigned lane = threadIdx.x % 32;
  own = own.across_warp();
  if (lane == 0) warps[threadIdx.x / 32] = own;
  __syncthreads();
  return (lane < blockDim.x / 32 ? warps[lane] : Range{}).across_warp();
}

struct Sum {
  __device__ unsigned operator()(unsigned a, unsigned b) const { return a + b; }
  __device__ unsigned across_warp(unsigned value) const { return __reduce_add_sync(~0u, value); }
};
struct Max {
  __device__ unsigned operator()(unsigned a, unsigned b) const { return max(a, b); }
  __device__ unsigned across_warp(unsigned value) const { return __reduce_max_sync(~0u, value); }
};

// Combines the values of the threads before this one, starting from 0. A second call must follow
// a barrier.
template <class Combine>
__device__ unsigned block_exclusive_scan(unsigned value, Combine combine) {
  __shared__ unsigned totals[32];
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const unsigned other = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value = combine(value, other);
  }
  if (lane == 31) totals[warp] = value;
  __syncthreads();
  const unsigned before = __shfl_up_sync(~0u, value, 1);
  return combine(lane ? before : 0, combine.across_warp(lane < warp ? totals[lane] : 0));
}

// Calls `visit` with each key of a chunk.
template <class Visit>
__device__ void for_each_key(const float* __restrict__ x, unsigned size, unsigned chunk,
                             Visit visit) {
  const unsigned start = chunk * CHUNK;
  if (size - start < CHUNK) {
    for (unsigned at = start + threadIdx.x; at < size; at += CHUNK_THREADS) visit(key_of(x[at]));
    return;
  }
  const float4* fours = reinterpret_cast<const float4*>(x + start) + threadIdx.x;
#pragma unroll 1
  for (int at = 0; at < CHUNK / 4; at += 4 * CHUNK_THREADS) {
    float4 loaded[4];
#pragma unroll
    for (int k = 0; k < 4; k++) loaded[k] = fours[at + k * CHUNK_THREADS];
#pragma unroll
    for (const float4& four : loaded)
      visit(key_of(four.x)), visit(key_of(four.y)), visit(key_of(four.z)), visit(key_of(four.w));
  }
}

// Spreads a range of keys evenly over up to BINS bins, in order.
template <unsigned BINS>
struct LinearBins {
  unsigned base, scale;

  // No key is 0, so the base can lie below the lowest. The largest scale then gives each key a bin.
  __device__ static LinearBins over(Range range) {
    const unsigned width = range.span() + 1;
    return {range.lowest() - 1, width <= BINS ? ~0u : ~0u / width * BINS};
  }
  __device__ bool has_bin_for_each_key() const { return scale == ~0u; }
  __device__ unsigned operator()(unsigned key) const { return __umulhi(key - base, scale); }
  __device__ size_t first_key(unsigned bin) const {
    return base + ((size_t(bin) << 32) + scale - 1) / scale;
  }
};

// Hands out the scratch memory. Starting at 0, it measures how much is needed.
struct Arena {
  size_t next;

  template <class T>
  T* take(size_t count) {
    const size_t start = next;
    next += (count * sizeof(T) + 255) / 256 * 256;
    return reinterpret_cast<T*>(start);
  }
};
