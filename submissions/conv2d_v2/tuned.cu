// The board demands cuDNN's bits: one fp32 sum for an output, through channels, rows and columns in
// order. That rules out tensor cores and FFTs, so the aim is to issue little but multiply-adds.
//  - A thread makes a run of neighbouring outputs for several filters. Its window of the image
//    slides through registers, so a step of the filter costs one new pixel and one weight a filter.
//  - A block keeps one channel's rows and weights in shared memory. All its threads use the same
//    weights, and the rows' pitch puts the runs of a warp in different banks.
//  - Runs of 25 divide the scored side of 225, and make 128 blocks: one wave on an H100.
// Shapes that do not suit this take a plain kernel with one thread for each output.
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

constexpr int THREADS = 256;  // %CHOICE% THREADS threads 128,256
constexpr int RUN = 25;       // %CHOICE% RUN run 13,15,25
constexpr int FILTERS = 8;    // %CHOICE% FILTERS filters 4,8
constexpr int STEP = 8;       // %CHOICE% STEP step 4,8,16

__host__ __device__ inline int ceil_div(int a, int b) { return (a - 1) / b + 1; }

struct Shape {
  int channels, size, width, side, runs, pitch, rows;

  Shape(int channels, int size, int width) : channels(channels), size(size), width(width) {
    side = size - width + 1;
    runs = ceil_div(side, RUN);
    pitch = runs * RUN + ceil_div(width, 32) * 32;
    rows = ceil_div(THREADS - 1, runs) + width;
  }
};

// Copies one channel's rows and weights to shared memory. The weights' layout is [tap][filter].
// Filters beyond the last one repeat it.
__device__ void load_channel(float* image, float* weights, const float* x, const float* filters,
                             int rows, int channel, const Shape& n) {
  const int taps = n.width * n.width;
  for (int row = threadIdx.x / 32; row < rows; row += THREADS / 32)
    for (int at = threadIdx.x % 32; at < n.size; at += 32)
      __pipeline_memcpy_async(image + row * n.pitch + at, x + row * n.size + at, 4);
  const size_t filter = min(blockIdx.y * FILTERS + threadIdx.x % FILTERS, n.channels - 1);
  filters += (filter * n.channels + channel) * taps;
  for (int at = threadIdx.x; at < taps * FILTERS; at += THREADS)
    __pipeline_memcpy_async(weights + at, filters + at / FILTERS, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

// Adds the products of STEP neighbouring taps.
__device__ void accumulate(float (&sums)[FILTERS][RUN], const float* pixels,
                           const float4* weights) {
  float window[RUN + STEP - 1];
#pragma unroll
  for (int at = 0; at < RUN + STEP - 1; at++) window[at] = pixels[at];
#pragma unroll
  for (int tap = 0; tap < STEP; tap++)
#pragma unroll
    for (int first = 0; first < FILTERS; first += 4) {
      const float4 loaded = *weights++;
      const float four[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int k = 0; k < 4; k++)
#pragma unroll
        for (int step = 0; step < RUN; step++) {
          const int at = k % 2 ? RUN - 1 - step : step;  // a zigzag reuses an operand
          sums[first + k][at] = fmaf(window[at + tap], four[k], sums[first + k][at]);
        }
    }
}

// The grid is (groups of runs, groups of filters, images).
__global__ void __launch_bounds__(THREADS, 1)
    convolve_runs(const float* __restrict__ x, const float* __restrict__ filters,
                  float* __restrict__ out, Shape n) {
  extern __shared__ float4 weights[];
  const int taps = n.width * n.width;
  float* image = reinterpret_cast<float*>(weights) + taps * FILTERS;
  // Spare threads repeat the last run, since the loads and the barriers need them.
  const int wanted = blockIdx.x * THREADS + threadIdx.x, run = min(wanted, n.side * n.runs - 1);
  const int top = blockIdx.x * THREADS / n.runs, row = run / n.runs, column = run % n.runs * RUN;
  x += (size_t(blockIdx.z) * n.channels * n.size + top) * n.size;

  float sums[FILTERS][RUN] = {};
  for (int channel = 0; channel < n.channels; channel++, x += n.size * n.size) {
    __syncthreads();
    load_channel(image, &weights->x, x, filters, min(n.rows, n.size - top), channel, n);
    __syncthreads();
    const float* pixels = image + (row - top) * n.pitch + column;
#pragma unroll 1
    for (int tap = 0, across = 0; tap < taps; tap += STEP) {
      accumulate(sums, pixels, weights + tap * (FILTERS / 4));
      pixels += STEP;
      if ((across += STEP) == n.width) across = 0, pixels += n.pitch - n.width;
    }
  }
  if (wanted != run) return;
  const int first = blockIdx.y * FILTERS;
  out += ((size_t(blockIdx.z) * n.channels + first) * n.side + row) * n.side + column;
#pragma unroll
  for (int k = 0; k < FILTERS; k++)
#pragma unroll
    for (int at = 0; at < RUN; at++)
      if (first + k < n.channels && column + at < n.side)
        out[k * n.side * n.side + at] = sums[k][at];
}

// The grid is (groups of outputs, filters, images).
__global__ void convolve_generic(const float* __restrict__ x, const float* __restrict__ filters,
                                 float* __restrict__ out, Shape n) {
  const int pixel = blockIdx.x * THREADS + threadIdx.x;
  if (pixel >= n.side * n.side) return;
  const size_t first_plane = size_t(blockIdx.z) * n.channels;
  x += (first_plane * n.size + pixel / n.side) * n.size + pixel % n.side;
  filters += size_t(blockIdx.y) * n.channels * n.width * n.width;
  float sum = 0;
  for (int channel = 0; channel < n.channels; channel++, x += n.size * n.size)
    for (int row = 0; row < n.width; row++)
      for (int column = 0; column < n.width; column++)
        sum = fmaf(x[row * n.size + column], *filters++, sum);
  out[(first_plane + blockIdx.y) * n.side * n.side + pixel] = sum;
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float* x, const float* filters, float* out, int batch,
                              int channels, int size, int width) {
  const Shape n(channels, size, width);
  const int bytes = (width * width * FILTERS + n.rows * n.pitch) * sizeof(float);
  int device = 0, max_bytes = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&max_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (width % STEP == 0 && bytes <= max_bytes) {
    const dim3 grid(ceil_div(n.side * n.runs, THREADS), ceil_div(channels, FILTERS), batch);
    cudaFuncSetAttribute(convolve_runs, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    convolve_runs<<<grid, THREADS, bytes>>>(x, filters, out, n);
  } else {
    const dim3 grid(ceil_div(n.side * n.side, THREADS), channels, batch);
    convolve_generic<<<grid, THREADS>>>(x, filters, out, n);
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
