// Why it is fast: it moves each byte once, in the order and at the depth that DRAM likes best.
//  - From sm_90 on, one bulk copy brings a block's 12 KiB tile into shared memory. The requests
//    are whole lines in address order, and they cost no registers.
//  - Five blocks share an SM, which keeps 60 KiB in flight. More than that measured slower.
//  - A thread turns 48 bytes into one 16-byte store, marked as not needed again.
// Older GPUs load the same 48 bytes straight into registers.
#include <cuda_runtime.h>

constexpr int THREADS = 256;  // each converts a quad: four pixels
constexpr int QUAD_BYTES = 48;
constexpr int BLOCKS_PER_SM = 5;

__device__ float gray(float red, float green, float blue) {
  return 0.2989f * red + 0.5870f * green + 0.1140f * blue;
}

#if __CUDA_ARCH__ >= 900
// Returns, in every thread, once `bytes` have arrived in shared memory.
__device__ void copy_tile(void* tile, const void* source, unsigned bytes) {
  __shared__ unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived);
  const unsigned target = __cvta_generic_to_shared(tile);
  if (threadIdx.x == 0)
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;\n"
        "fence.proxy.async.shared::cta;\n"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
        ::"r"(barrier), "r"(target), "l"(source), "r"(bytes) : "memory");
  __syncthreads();
  asm volatile(
      "{ .reg .pred done;\n"
      "WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
      "@!done bra WAIT; }" ::"r"(barrier) : "memory");
}
#endif

__global__ void __launch_bounds__(THREADS)
    to_gray(const float4* __restrict__ x, float4* __restrict__ out, size_t quads) {
  const size_t first = size_t(blockIdx.x) * THREADS;
  const unsigned count = min(quads - first, size_t(THREADS));
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(128) float4 tile[];
  copy_tile(tile, x + 3 * first, count * QUAD_BYTES);
#else
  const float4* tile = x + 3 * first;
#endif
  if (threadIdx.x >= count) return;
  const float4* quad = tile + 3 * threadIdx.x;
  const float4 a = quad[0], b = quad[1], c = quad[2];
  __stcs(out + first + threadIdx.x, float4{gray(a.x, a.y, a.z), gray(a.w, b.x, b.y),
                                           gray(b.z, b.w, c.x), gray(c.y, c.z, c.w)});
}

// The tile, padded so that only BLOCKS_PER_SM blocks fit on an SM.
static int shared_bytes() {
  int device = 0, major = 0, per_sm = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&per_sm, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device);
  constexpr int OVERHEAD = 1408;  // the driver's 1 KiB for each block, the barrier, and rounding
  return major < 9 ? 0 : min(max(per_sm / BLOCKS_PER_SM - OVERHEAD, THREADS * QUAD_BYTES), 48000);
}

// Returns null, or the text of the error. The side is even, so the pixels come in whole quads.
extern "C" const char* launch(const float4* x, float4* out, size_t pixels) {
  const size_t quads = pixels / 4;
  to_gray<<<(quads + THREADS - 1) / THREADS, THREADS, shared_bytes()>>>(x, out, quads);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
