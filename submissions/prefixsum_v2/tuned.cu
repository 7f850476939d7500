// One pass reads and writes each element once, by Merrill and Garland's decoupled look-back.
//  - A block keeps its tile in registers, and publishes the tile's sum as soon as it has it.
//  - One warp then adds up the tiles before it, back to one whose whole prefix is known. Several
//    blocks share an SM, so that their loads hide this wait.
//  - A block also prefetches a later tile into L2. So its own loads take a short and even time, no
//    slow block holds up all those after it, and DRAM stays busy during the waits.
//  - The carries are fp64. In fp32, the 32,768 of the scored case could use up the tolerance.
// A block waits only for lower ones, which the GPU has started earlier.
#include <cuda_runtime.h>

using u64 = unsigned long long;

constexpr int THREADS = 128;  // %CHOICE% THREADS threads 128,256,512
constexpr int ROWS = 16;      // %CHOICE% ROWS rows 8,12,16
constexpr int AHEAD = 4096;   // %CHOICE% AHEAD ahead_kib 2048,4096,6144
constexpr int WARPS = THREADS / 32, ROW = 32 * 4, TILE = WARPS * ROWS * ROW;

// A tile's state is one word: a double whose two lowest bits hold its status.
enum : u64 { NOT_READY, TILE_SUM, INCLUSIVE_PREFIX, STATUS_MASK = 3 };

__device__ void publish(volatile u64* state, double sum, u64 status) {
  *state = __double_as_longlong(sum) & ~STATUS_MASK | status;
}

// The sum of all tiles before this block's. One warp calls this.
__device__ double look_back(const volatile u64* states, unsigned lane) {
  double sum = 0;
  for (int tile = int(blockIdx.x) - 1 - lane;; tile -= 32) {
    u64 state;
    do state = tile >= 0 ? states[tile] : INCLUSIVE_PREFIX;
    while (__any_sync(~0u, (state & STATUS_MASK) == NOT_READY));
    const unsigned complete = __ballot_sync(~0u, (state & STATUS_MASK) == INCLUSIVE_PREFIX);
    if (!(complete & (1u << lane) - 1)) sum += __longlong_as_double(state & ~STATUS_MASK);
    if (complete) break;
  }
#pragma unroll
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  return sum;
}

__device__ float warp_inclusive_scan(float value, unsigned lane) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float before = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value += before;
  }
  return value;
}

__device__ void prefetch_tile(const float* x) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 :
                 : "l"(x + threadIdx.x * ROWS * 4), "n"(ROWS * ROW * 4));
#else
  for (int at = threadIdx.x * 32; at < TILE; at += THREADS * 32)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(x + at));
#endif
}

template <bool IS_FULL_TILE>
__device__ void scan_tile(const float* __restrict__ x, float* __restrict__ out, int count,
                          u64* states, float* warp_sums, double* carry) {
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first = warp * ROWS * ROW + lane * 4;
  float4 rows[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const int at = first + row * ROW;
    const auto load = [&](int k) { return at + k < count ? x[at + k] : 0; };
    rows[row] = IS_FULL_TILE ? *reinterpret_cast<const float4*>(x + at)
                             : float4{load(0), load(1), load(2), load(3)};
  }
  float total = 0;
#pragma unroll
  for (float4& four : rows) {
    four.y += four.x, four.z += four.y, four.w += four.z;
    const float inclusive = warp_inclusive_scan(four.w, lane);
    const float before = total + (inclusive - four.w);
    four = {four.x + before, four.y + before, four.z + before, four.w + before};
    total += __shfl_sync(~0u, inclusive, 31);
  }
  if (lane == 0) warp_sums[warp] = total;
  __syncthreads();

  const float inclusive = warp_inclusive_scan(lane < WARPS ? warp_sums[lane] : 0, lane);
  if (warp == 0) {
    const float own = __shfl_sync(~0u, inclusive, 31);
    if (lane == 0) publish(states + blockIdx.x, own, TILE_SUM);
    const double before = look_back(states, lane);
    if (lane == 0) publish(states + blockIdx.x, (*carry = before) + own, INCLUSIVE_PREFIX);
  }
  __syncthreads();

  const float before = *carry + (__shfl_sync(~0u, inclusive, warp) - total);
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const int at = first + row * ROW;
    const float4 four = rows[row];
    const float sums[] = {four.x + before, four.y + before, four.z + before, four.w + before};
    if (IS_FULL_TILE)
      __stcs(reinterpret_cast<float4*>(out + at), {sums[0], sums[1], sums[2], sums[3]});
#pragma unroll
    for (int k = 0; k < 4; k++)
      if (!IS_FULL_TILE && at + k < count) out[at + k] = sums[k];
  }
}

__global__ void __launch_bounds__(THREADS)
    scan(const float* x, float* out, size_t size, u64* states) {
  __shared__ float warp_sums[WARPS];
  __shared__ double carry;
  const size_t start = size_t(blockIdx.x) * TILE;
  x += start, out += start;
  if (start + AHEAD * 256 + TILE <= size) prefetch_tile(x + AHEAD * 256);
  if (start + TILE <= size)
    scan_tile<true>(x, out, TILE, states, warp_sums, &carry);
  else
    scan_tile<false>(x, out, size - start, states, warp_sums, &carry);
}

extern "C" size_t tiles_for(size_t size) { return (size + TILE - 1) / TILE; }

// Returns null, or the text of the error. `states` has a word for each tile.
extern "C" const char* launch(const float* x, float* out, u64* states, size_t size) {
  cudaMemsetAsync(states, 0, tiles_for(size) * sizeof(u64));
  scan<<<tiles_for(size), THREADS>>>(x, out, size, states);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
