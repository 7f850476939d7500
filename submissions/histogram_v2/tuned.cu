// Why it is fast: the whole job is one launch, and a byte costs two instructions.
//  - One block for each SM. A thread counts one 16-byte vector while its next is on the way, and
//    the one after that is prefetched into L2. More in flight measured slower.
//  - Each lane of a warp has its own column of counters in shared memory. Its atomics always
//    fall in its own bank, so skewed data costs no more than uniform data.
//  - The output must start at zero, and a memset would be a second launch. Instead the first
//    block to arrive clears it. One warp of each block handles that while the others count.
//    It waits only for a block that is already running, so this cannot deadlock however few
//    blocks are resident.
#include <cuda_runtime.h>

using u64 = unsigned long long;

constexpr int BINS = 256, LANES = 32;
constexpr int THREADS = 1024, COUNTING_THREADS = THREADS - LANES;

// Each block draws a ticket. Those below `admitted` belong to a launch whose output is cleared.
struct alignas(16) Gate {
  u64 tickets, admitted;
};
__device__ Gate the_gate;

// The launch's first block clears `out`, and the others wait for that. One warp calls this, with
// the block's ticket in lane 0.
__device__ void clear_or_wait(Gate* gate, u64 ticket, u64* out, unsigned lane) {
  ticket = __shfl_sync(~0u, ticket, 0);
  u64 admitted;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                 : "=l"(admitted)
                 : "l"(&gate->admitted)
                 : "memory");
  } while (admitted < ticket);
  if (admitted > ticket) return;
  for (int bin = 0; bin < BINS; bin += LANES) out[bin + lane] = 0;
  __syncwarp();
  if (lane == 0)
    asm volatile("st.release.gpu.global.u64 [%0], %1;"
                 :
                 : "l"(&gate->admitted), "l"(ticket + gridDim.x)
                 : "memory");
}

// `column` is the shared-memory address of this lane's counter for bin 0.
__device__ void count(uint4 vector, unsigned column) {
  const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int byte = 0; byte < 16; byte++) {
    // One dot product picks the byte, multiplies it by a bin's 128 bytes, and adds the column.
    const unsigned counter = __dp4a(words[byte / 4], 128u << byte % 4 * 8, column);
    asm volatile("red.shared.add.u32 [%0], 1;" : : "r"(counter) : "memory");
  }
}

__device__ void prefetch(const uint4* x, size_t at, size_t vectors) {
  if (threadIdx.x % 2 == 0 && at < vectors)  // a sector holds two vectors
    asm volatile("prefetch.global.L2 [%0];" : : "l"(x + at));
}

// The gate is an argument because looking a global's address up misses the cold constant cache.
__global__ void __launch_bounds__(THREADS)
    count_bytes(const uint4* __restrict__ x, u64* out, size_t vectors, Gate* gate) {
  __shared__ uint4 counters[BINS * 8];  // [bin][lane], 32 bits each
  const unsigned thread = threadIdx.x, lane = thread % LANES, step = gridDim.x * COUNTING_THREADS;
  const bool is_gate_warp = thread < LANES;
  size_t at = is_gate_warp ? vectors : blockIdx.x * COUNTING_THREADS + thread - LANES;

  const u64 ticket = thread == 0 ? atomicAdd(&gate->tickets, 1) : 0;
  uint4 next{};
  if (at < vectors) next = __ldcs(x + at);
  prefetch(x, at + step, vectors);
#pragma unroll
  for (int k = 0; k < BINS * 8; k += THREADS) counters[k + thread] = uint4{};
  __syncthreads();

  if (is_gate_warp) clear_or_wait(gate, ticket, out, lane);
  const unsigned column = __cvta_generic_to_shared(counters) + 4 * lane;
#pragma unroll 1
  while (at < vectors) {
    const uint4 vector = next;
    at += step;
    if (at < vectors) next = __ldcs(x + at);
    prefetch(x, at + step, vectors);
    count(vector, column);
  }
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
  void* gate = nullptr;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  const int blocks = max(multiprocessors, int(size >> 31) + 1);  // a block's counts have 32 bits
  if (cudaGetSymbolAddress(&gate, the_gate) == cudaSuccess)
    count_bytes<<<blocks, THREADS>>>(x, out, size / 16, static_cast<Gate*>(gate));
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
