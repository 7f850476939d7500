// The whole job is one launch that reads each byte once.
//  - Blocks are short and start in order, so the whole GPU works on a narrow band of memory.
//  - A thread has several 16-byte loads in flight. They are marked evict-first, so they replace
//    each other in L2, and not older lines that would first have to be written back.
//  - One more block collects the others' sums as they come, in a fixed order. So there is no second
//    launch, and the result is the same on every call. The sums are fp64, as the reference's are.
#include <cuda_runtime.h>

using u64 = unsigned long long;

constexpr int THREADS = 512;  // %CHOICE% THREADS threads 256,512,1024
constexpr int LOADS = 4;      // %CHOICE% LOADS loads 2,4,8
constexpr int TILE = THREADS * LOADS, MAX_BLOCKS = 1 << 14, SLOTS_AT_ONCE = 4;

// A block's sum with its lowest bit set. A slot is zero before that, and after it is collected.
__device__ u64 the_slots[MAX_BLOCKS];

__device__ double warp_sum(double value) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

__device__ double block_sum(double value) {
  __shared__ double sums[THREADS / 32];
  const unsigned lane = threadIdx.x % 32;
  value = warp_sum(value);
  if (lane == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(lane < THREADS / 32 ? sums[lane] : 0);
}

__device__ double sum_own_tiles(const float4* __restrict__ x, size_t size, unsigned readers) {
  const size_t vectors = size / 4, start = size_t(blockIdx.x) * TILE + threadIdx.x;
  double sum = 0;
#pragma unroll 1
  for (size_t at = start; at < vectors; at += size_t(readers) * TILE) {
    float4 loaded[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; k++)
      loaded[k] = at + k * THREADS < vectors ? __ldcs(x + at + k * THREADS) : float4{};
#pragma unroll
    for (const float4& four : loaded) sum += (double(four.x) + four.y) + (double(four.z) + four.w);
  }
  if (start < size % 4) sum += reinterpret_cast<const float*>(x + vectors)[start];
  return sum;
}

__device__ double collect(volatile u64* slots, unsigned readers) {
  double sum = 0;
  for (unsigned first = threadIdx.x; first < readers; first += SLOTS_AT_ONCE * THREADS) {
    u64 words[SLOTS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < SLOTS_AT_ONCE; k++)
      if (const unsigned at = first + k * THREADS; at < readers) words[k] = slots[at];
#pragma unroll
    for (int k = 0; k < SLOTS_AT_ONCE; k++)
      if (const unsigned at = first + k * THREADS; at < readers) {
        while (!words[k]) words[k] = slots[at];
        slots[at] = 0;
        sum += __longlong_as_double(words[k] & ~1ull);
      }
  }
  return sum;
}

// `slots` is an argument because looking a global's address up misses the cold constant cache.
// Without the second bound, ptxas saves registers by waiting for half of the loads first.
__global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    sum_all(const float4* __restrict__ x, float* out, size_t size, volatile u64* slots) {
  const unsigned readers = gridDim.x - 1;
  const bool collects = blockIdx.x == readers;
  const double sum =
      block_sum(collects ? collect(slots, readers) : sum_own_tiles(x, size, readers));
  if (threadIdx.x > 0) return;
  if (collects)
    *out = sum;
  else
    slots[blockIdx.x] = __double_as_longlong(sum) | 1;
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float4* x, float* out, size_t size) {
  void* slots = nullptr;
  const unsigned readers = min((size + 4 * TILE - 1) / (4 * TILE), size_t(MAX_BLOCKS));
  if (cudaGetSymbolAddress(&slots, the_slots) == cudaSuccess)
    sum_all<<<readers + 1, THREADS>>>(x, out, size, static_cast<u64*>(slots));
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
