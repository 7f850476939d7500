// A plain shared-memory histogram with four knobs: the first thing to try `pk tune` on.
#include <cuda_runtime.h>

#include <initializer_list>

constexpr int THREADS = 256;      // %RANGE% THREADS threads 128:1024:128
constexpr int BLOCKS_PER_SM = 1;  // %CHOICE% BLOCKS_PER_SM blocks 1,2,4
constexpr int LOADS = 1;          // %RANGE% LOADS loads 1:4:1
constexpr int COLUMNS = 1;        // %CHOICE% COLUMNS columns 1,8,32
// %REQUIRE% THREADS * BLOCKS_PER_SM <= 2048

constexpr int BINS = 256;

// A thread keeps LOADS vectors in flight. Each bin has COLUMNS counters, so fewer lanes collide.
__global__ void __launch_bounds__(THREADS)
    count_bytes(const uint4* __restrict__ x, unsigned long long* out, size_t vectors) {
  __shared__ unsigned counters[BINS * COLUMNS];
  for (int i = threadIdx.x; i < BINS * COLUMNS; i += THREADS) counters[i] = 0;
  __syncthreads();

  unsigned* column = counters + threadIdx.x % COLUMNS;
  const size_t step = size_t(gridDim.x) * THREADS;
  for (size_t at = size_t(blockIdx.x) * THREADS + threadIdx.x; at < vectors; at += LOADS * step) {
    uint4 loaded[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; k++)
      if (at + k * step < vectors) loaded[k] = x[at + k * step];
#pragma unroll
    for (int k = 0; k < LOADS && at + k * step < vectors; k++)
      for (const unsigned word : {loaded[k].x, loaded[k].y, loaded[k].z, loaded[k].w})
        for (int shift = 0; shift < 32; shift += 8)
          atomicAdd(column + (word >> shift & 255) * COLUMNS, 1);
  }
  __syncthreads();

  for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
    unsigned long long total = 0;
    for (int i = 0; i < COLUMNS; i++) total += counters[bin * COLUMNS + (bin + i) % COLUMNS];
    atomicAdd(out + bin, total);
  }
}

// Returns null, or the text of the error. `size` is a multiple of 16.
extern "C" const char* launch(const uint4* x, unsigned long long* out, size_t size) {
  int device = 0, multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaMemsetAsync(out, 0, BINS * sizeof *out);
  count_bytes<<<multiprocessors * BLOCKS_PER_SM, THREADS>>>(x, out, size / 16);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
