// Why it is fast: with KernelBench's window (size 3, stride 2, padding 1, dilation 3) it reads only
// the rows that matter, in 16-byte vectors, and takes the maximum one axis at a time.
//  - Depth: an output's last plane is the first plane of the output three further on, and it shares
//    no other. So the outputs form three chains, and a step along one costs two planes, not three.
//  - A block walks a short leg of a chain, so that the blocks sweep memory in order. Every second
//    leg goes backwards, so two legs want their common plane at once and DRAM sends it only once.
//  - Height: three loads from the window's three rows. The caches serve the repeats, which is why
//    loads marked evict-first measured slower.
//  - Width: a row lies across the lanes of one warp, so its neighbours come by shuffle.
// Other settings, and indices, take a plain kernel with one thread for each output.
#include <cuda_runtime.h>
#include <math.h>

constexpr int THREADS = 512;  // %CHOICE% THREADS threads 128,256,512
constexpr int LEG = 2;        // %RANGE% LEG leg 1:3:1

struct Extent {
  int d, h, w;
};
struct Window {
  int size, stride, padding, dilation;
};

// Unlike fmaxf this propagates a NaN, as PyTorch does.
__device__ float nan_max(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || isnan(a) ? a : b;
#endif
}
__device__ float nan_max(float a, float b, float c) { return nan_max(nan_max(a, b), c); }
__device__ float4 nan_max(float4 a, float4 b, float4 c) {
  return {nan_max(a.x, b.x, c.x), nan_max(a.y, b.y, c.y), nan_max(a.z, b.z, c.z),
          nan_max(a.w, b.w, c.w)};
}

// Output o reads 2o - 1, 2o + 2 and 2o + 5. Where one of those is padding, the middle one,
// which never is, is read again in its place.
__device__ int skip_padding(int at, int length) {
  return at < 0 ? at + 3 : at < length ? at : at - 3;
}

// The grid is (groups of rows, legs of the three chains, volumes). A thread owns four columns,
// so two outputs in each plane. Half occupancy leaves it the registers for many loads at once.
__global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    pool_by_rows(const float4* __restrict__ x, float* __restrict__ out, Extent in, Extent pooled) {
  const int chain = blockIdx.y % 3, leg = blockIdx.y / 3, lowest = chain + 3 * LEG * leg;
  if (lowest >= pooled.d) return;
  const int steps = min(LEG, (pooled.d - lowest + 2) / 3), stride = leg % 2 ? -3 : 3;
  const int first = leg % 2 ? lowest + 3 * (steps - 1) : lowest;

  const int quad = threadIdx.x, quads = in.w / 4;
  const int wanted_row = blockIdx.x * blockDim.y + threadIdx.y;
  const bool stores = wanted_row < pooled.h && 2 * quad < pooled.w;
  // Spare threads repeat the last row or quad: the shuffles need every lane.
  const int row = min(wanted_row, pooled.h - 1);
  const int top = skip_padding(2 * row - 1, in.h) * quads, middle = (2 * row + 2) * quads;
  const int bottom = skip_padding(2 * row + 5, in.h) * quads;
  x += size_t(blockIdx.z) * in.d * in.h * quads + min(quad, quads - 1);
  out += (size_t(blockIdx.z) * pooled.d * pooled.h + row) * pooled.w + 2 * quad;

  auto pool_height = [&](int plane) {
    const float4* at = x + size_t(skip_padding(plane, in.d)) * in.h * quads;
    return nan_max(__ldg(at + top), __ldg(at + middle), __ldg(at + bottom));
  };
  auto pool_width = [&](float4 v) {
    const float left_w = __shfl_up_sync(~0u, v.w, 1), right_x = __shfl_down_sync(~0u, v.x, 1);
    const float right_y = __shfl_down_sync(~0u, v.y, 1), right_w = __shfl_down_sync(~0u, v.w, 1);
    return float2{nan_max(quad > 0 ? left_w : v.z, v.z, right_y), nan_max(v.y, right_x, right_w)};
  };

  // A leg that ends early reads its last plane again, so that no branch holds the loads back.
  float4 planes[2 * LEG + 1];
#pragma unroll
  for (int p = 0; p <= 2 * LEG; p++)
    planes[p] = pool_height(2 * first + 2 + (min(p, 2 * steps) - 1) * stride);
  float2 pairs[LEG];
#pragma unroll
  for (int s = 0; s < LEG; s++)
    pairs[s] = pool_width(nan_max(planes[2 * s], planes[2 * s + 1], planes[2 * s + 2]));
#pragma unroll
  for (int s = 0; s < LEG; s++)
    if (stores && s < steps)
      *reinterpret_cast<float2*>(out + size_t(first + s * stride) * pooled.h * pooled.w) = pairs[s];
}

__global__ void pool_generic(const float* __restrict__ x, float* __restrict__ out,
                             long long* indices, size_t total, Extent in, Extent pooled,
                             Window window) {
  const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= total) return;
  const int w0 = int(i % pooled.w) * window.stride - window.padding;
  const int h0 = int(i / pooled.w % pooled.h) * window.stride - window.padding;
  const int d0 = int(i / pooled.w / pooled.h % pooled.d) * window.stride - window.padding;
  const float* volume = x + i / pooled.w / pooled.h / pooled.d * in.d * in.h * in.w;
  const int span = window.size * window.dilation;

  float best = -INFINITY;
  long long best_at = -1;
  for (int d = d0; d < min(d0 + span, in.d); d += window.dilation)
    for (int h = h0; h < min(h0 + span, in.h); h += window.dilation)
      for (int w = w0; w < min(w0 + span, in.w); w += window.dilation) {
        if (d < 0 || h < 0 || w < 0) continue;
        const long long at = ((long long)d * in.h + h) * in.w + w;
        const float value = volume[at];
        // As in PyTorch: the first of equal values wins, but the last NaN.
        if (value > best || isnan(value) || best_at < 0) best = value, best_at = at;
      }
  out[i] = best;
  if (indices) indices[i] = best_at;
}

static int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Returns null, or the text of the error.
extern "C" const char* launch(const float* x, float* out, long long* indices, size_t total,
                              int depth, int height, int width, int out_d, int out_h, int out_w,
                              int size, int stride, int padding, int dilation) {
  const Extent in{depth, height, width}, pooled{out_d, out_h, out_w};
  const size_t volumes = total / out_d / out_h / out_w;
  const bool is_kernelbench = size == 3 && stride == 2 && padding == 1 && dilation == 3 &&
                              out_d == (depth - 3) / 2 && out_h == (height - 3) / 2 &&
                              out_w == (width - 3) / 2;  // so no extra window from ceil_mode
  const bool fits =
      width % 4 == 0 && width <= 128 && volumes < 65536 && depth < 65536 && height < 65536;
  if (is_kernelbench && fits && !indices) {
    int lanes = 2;
    while (4 * lanes < width) lanes *= 2;
    const int rows_per_warp = 32 / lanes;
    const int rows = min(THREADS / lanes, ceil_div(out_h, rows_per_warp) * rows_per_warp);
    const dim3 grid(ceil_div(out_h, rows), 3 * ceil_div(out_d, 3 * LEG), volumes);
    pool_by_rows<<<grid, dim3(lanes, rows)>>>(reinterpret_cast<const float4*>(x), out, in, pooled);
  } else {
    pool_generic<<<(total + 255) / 256, 256>>>(x, out, indices, total, in, pooled,
                                               {size, stride, padding, dilation});
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
