// The whole job is one launch that reads each byte once.
//  - The blocks are all resident, and move through the input side by side.
//  - A thread has several 16-byte loads on their way. Its sums are fp64, as the reference's are.
//  - The last block to finish adds up the blocks' sums, in a fixed order. So there is no second
//    launch, nothing to clear, and the result is the same on every call.
#include <cuda_runtime.h>

constexpr int THREADS = 512;  // %CHOICE% THREADS threads 256,512,1024
constexpr int BLOCKS = 2;     // %CHOICE% BLOCKS blocks_per_sm 1,2,3,4
constexpr int LOADS = 4;      // %CHOICE% LOADS loads 2,4,8
constexpr int TILE = THREADS * LOADS, MAX_BLOCKS = 1024;

struct Partials {
  double sums[MAX_BLOCKS];
  unsigned finished;  // wraps to zero with the last block
};
__device__ Partials the_partials;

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

// `partials` is an argument because looking a global's address up misses the cold constant cache.
// Without the second bound, ptxas saves registers by waiting for half of the loads first.
__global__ void __launch_bounds__(THREADS, THREADS * BLOCKS <= 1024 ? BLOCKS : 1)
    add_up(const float4* __restrict__ x, float* out, size_t size, Partials* partials) {
  const size_t vectors = size / 4, start = size_t(blockIdx.x) * TILE + threadIdx.x;
  double sum = 0;
#pragma unroll 1
  for (size_t at = start; at < vectors; at += size_t(gridDim.x) * TILE) {
    float4 loaded[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; k++)
      loaded[k] = at + k * THREADS < vectors ? x[at + k * THREADS] : float4{};
#pragma unroll
    for (const float4& four : loaded) sum += (double(four.x) + four.y) + (double(four.z) + four.w);
  }
  if (start < size % 4) sum += reinterpret_cast<const float*>(x + vectors)[start];
  sum = block_sum(sum);

  bool is_last = false;
  if (threadIdx.x == 0) {
    partials->sums[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&partials->finished, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  if (!__syncthreads_or(is_last)) return;
  sum = 0;
  for (unsigned at = threadIdx.x; at < gridDim.x; at += THREADS) sum += __ldcg(partials->sums + at);
  sum = block_sum(sum);
  if (threadIdx.x == 0) *out = sum;
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float4* x, float* out, size_t size) {
  int device = 0, multiprocessors = 0;
  void* partials = nullptr;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  const size_t resident = min(multiprocessors * BLOCKS, MAX_BLOCKS);
  const unsigned blocks = min((size + 4 * TILE - 1) / (4 * TILE), resident);
  if (cudaGetSymbolAddress(&partials, the_partials) == cudaSuccess)
    add_up<<<blocks, THREADS>>>(x, out, size, static_cast<Partials*>(partials));
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
