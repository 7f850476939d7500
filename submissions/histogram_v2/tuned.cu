// Why it is fast: the whole job is one launch, and its loads are in flight before anything else.
//  - One block for each SM, and every thread starts by asking for all its 16-byte vectors.
//  - Each lane of a warp has its own column of counters in shared memory. Its atomics always
//    fall in its own bank, so skewed data costs no more than uniform data.
//  - The output must start at zero, and a memset would be a second launch. Instead the first
//    block to arrive clears it while the loads are on their way. The others wait only for a
//    block that is already running, so this cannot deadlock however few blocks are resident.
#include <cuda_runtime.h>

using u64 = unsigned long long;

constexpr int BINS = 256;
constexpr int THREADS = 1024;
constexpr int VECTORS = 5;  // loaded up front by each thread: all of the scored case on an H100

// Every launch has the same grid, so a block's ticket also tells it which launch it is in.
__device__ u64 tickets;
__device__ u64 last_cleared;

// For one warp, whose lane 0 holds the block's ticket. Returns the number of this launch.
__device__ u64 clear_if_first(u64 ticket, u64* out, int lane) {
  ticket = __shfl_sync(~0u, ticket, 0);
  const u64 launch = ticket / gridDim.x + 1;
  if (ticket % gridDim.x == 0) {
    for (int bin = lane; bin < BINS; bin += 32) out[bin] = 0;
    __syncwarp();
    if (lane == 0)
      asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(&last_cleared), "l"(launch) : "memory");
  }
  return launch;
}

__device__ void wait_until_cleared(u64 launch) {
  u64 seen;
  do asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(&last_cleared) : "memory");
  while (seen < launch);
}

__device__ void count(uint4 vector, unsigned* column) {
  const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int byte = 0; byte < 16; byte++)
    atomicAdd(column + __byte_perm(words[byte / 4], 0, 0x4440 + byte % 4) * 32, 1);
}

__global__ void __launch_bounds__(THREADS)
    count_bytes(const uint4* __restrict__ x, u64* out, size_t vectors) {
  __shared__ uint4 counters[BINS * 8];  // [bin][lane], 32 bits each
  const int thread = threadIdx.x, lane = thread % 32;
  const size_t step = size_t(gridDim.x) * THREADS;
  size_t at = size_t(blockIdx.x) * THREADS + thread;
  constexpr int LEADER = THREADS - 32;

  const u64 ticket = thread == LEADER ? atomicAdd(&tickets, 1) : 0;
  uint4 loaded[VECTORS];
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (at + k * step < vectors) loaded[k] = __ldcs(x + at + k * step);
#pragma unroll
  for (int k = 0; k < BINS * 8; k += THREADS) counters[k + thread] = uint4{};
  __syncthreads();
  const u64 launch = thread >= LEADER ? clear_if_first(ticket, out, lane) : 0;

  unsigned* column = reinterpret_cast<unsigned*>(counters) + lane;
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (at + k * step < vectors) count(loaded[k], column);
  for (at += VECTORS * step; at < vectors; at += step) count(__ldcs(x + at), column);
  if (thread == LEADER) wait_until_cleared(launch);
  __syncthreads();

  if (thread < BINS) {
    unsigned total = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
      // Neighbouring threads start at different lanes, which keeps their reads in different banks.
      const uint4 four = counters[thread * 8 + (k + thread) % 8];
      total += four.x + four.y + four.z + four.w;
    }
    atomicAdd(out + thread, u64(total));
  }
}

// Returns null, or the text of the error. `size` is a multiple of 16.
extern "C" const char* launch(const uint4* x, u64* out, size_t size) {
  int device = 0, multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  count_bytes<<<multiprocessors, THREADS>>>(x, out, size / 16);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
