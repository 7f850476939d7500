// Why it is fast: it moves each byte once, in address order, nearly as fast as DRAM can be read.
//  - A thread turns four pixels, which are three 16-byte loads, into one 16-byte store.
//  - Blocks are short and start in order, so the whole GPU works on a narrow band of memory.
//  - The stores are marked evict-first, and the loads are not. Marking the loads costs 2 %.
// Bulk copies through shared memory, and persistent blocks, measured no faster.
#include <cuda_runtime.h>

constexpr int THREADS = 256;  // %CHOICE% THREADS threads 128,256,512

__device__ float gray(float red, float green, float blue) {
  return 0.2989f * red + 0.5870f * green + 0.1140f * blue;
}

__global__ void __launch_bounds__(THREADS)
    to_gray(const float4* __restrict__ x, float4* __restrict__ out, size_t quads) {
  const size_t quad = size_t(blockIdx.x) * THREADS + threadIdx.x;
  if (quad >= quads) return;
  const float4 a = x[3 * quad], b = x[3 * quad + 1], c = x[3 * quad + 2];
  __stcs(out + quad, float4{gray(a.x, a.y, a.z), gray(a.w, b.x, b.y), gray(b.z, b.w, c.x),
                            gray(c.y, c.z, c.w)});
}

// Returns null, or the text of the error. The side is even, so the pixels come in whole quads.
extern "C" const char* launch(const float4* x, float4* out, size_t pixels) {
  const size_t quads = pixels / 4;
  to_gray<<<(quads + THREADS - 1) / THREADS, THREADS>>>(x, out, quads);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
