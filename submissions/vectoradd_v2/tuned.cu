// It moves each byte once, in 16-byte accesses and in address order.
//  - Blocks are short and start in order, so the whole GPU works on a narrow band of memory.
//  - DRAM is fastest with just enough loads in flight, so an SM is not filled with threads.
//  - The stores are marked evict-first, since nothing reads them again.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

constexpr int THREADS = 512;    // %CHOICE% THREADS threads 128,256,512
constexpr int VECTORS = 1;      // %CHOICE% VECTORS vectors 1,2,4
constexpr int RESIDENT = 1536;  // %CHOICE% RESIDENT resident 1536,2048
constexpr int TILE = THREADS * VECTORS;

__device__ unsigned add_pair(unsigned a, unsigned b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__global__ void __launch_bounds__(THREADS)
    add(const uint4* __restrict__ a, const uint4* __restrict__ b, uint4* __restrict__ out,
        size_t count) {
  const size_t vectors = count / 8, first = size_t(blockIdx.x) * TILE + threadIdx.x;
  uint4 left[VECTORS], right[VECTORS];
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (const size_t at = first + k * THREADS; at < vectors) left[k] = a[at], right[k] = b[at];
#pragma unroll
  for (int k = 0; k < VECTORS; k++)
    if (const size_t at = first + k * THREADS; at < vectors) {
      const uint4 l = left[k], r = right[k];
      __stcs(out + at,
             uint4{add_pair(l.x, r.x), add_pair(l.y, r.y), add_pair(l.z, r.z), add_pair(l.w, r.w)});
    }
  if (const size_t at = vectors * 8 + first; at < count)
    reinterpret_cast<half*>(out)[at] =
        __hadd(reinterpret_cast<const half*>(a)[at], reinterpret_cast<const half*>(b)[at]);
}

// Limits a Hopper SM to RESIDENT threads, and returns the unused shared memory that a block must
// ask for. That memory is kept small, since the loads in flight need the rest as L1.
static int limit_occupancy() {
  constexpr int CARVEOUT_KIB = 100, MOST_KIB = 228, RESERVED_BYTES = 1024;
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (major != 9) return 0;
  cudaFuncSetAttribute(add, cudaFuncAttributePreferredSharedMemoryCarveout,
                       100 * CARVEOUT_KIB / MOST_KIB);
  return (CARVEOUT_KIB * 1024 / (RESIDENT / THREADS) - RESERVED_BYTES) / 128 * 128;
}

// Returns null, or the text of the error.
extern "C" const char* launch(const uint4* a, const uint4* b, uint4* out, size_t count) {
  static const int shared_bytes = limit_occupancy();
  add<<<(count + 8 * TILE - 1) / (8 * TILE), THREADS, shared_bytes>>>(a, b, out, count);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
