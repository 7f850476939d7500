// Why it is fast: with KernelBench's window (size 3, stride 2, padding 1, dilation 3) it reads
// the rows that matter in 16-byte vectors, and takes the maximum one axis at a time.
//  - Height: three vector loads, from the three rows of the window.
//  - Width: a row lies across the lanes of one warp, so its neighbours come by shuffle.
//  - Depth: a thread walks along it and keeps the planes that later outputs need again.
//  - The walks are short. Blocks then sweep memory in order, and what they share is still in L2.
// Other settings, and indices, take a plain kernel with one thread for each output.
#include <cuda_runtime.h>
#include <math.h>

struct Extent { int d, h, w; };
struct Window { int size, stride, padding, dilation; };

// Unlike fmaxf this passes a NaN on, as PyTorch does.
__device__ float larger(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || isnan(a) ? a : b;
#endif
}
__device__ float larger(float a, float b, float c) { return larger(larger(a, b), c); }

// Output o reads 2o - 1, 2o + 2 and 2o + 5. Where one of those is padding, the middle one,
// which never is, is read again in its place.
__device__ int first_tap(int o) { return o > 0 ? 2 * o - 1 : 2; }
__device__ int last_tap(int o, int length) { return 2 * o + 5 < length ? 2 * o + 5 : 2 * o + 2; }

// The grid is (groups of rows, walks, volumes). A thread owns four columns, so two outputs.
__global__ void __launch_bounds__(1024) pool_by_rows(
    const float4* __restrict__ x, float* __restrict__ out, Extent in, Extent pooled, int walk) {
  const int quad = threadIdx.x, quads = in.w / 4, plane = in.h * quads;
  const int wanted_row = blockIdx.x * blockDim.y + threadIdx.y;
  const bool stores = wanted_row < pooled.h && 2 * quad < pooled.w;
  // Spare threads repeat the last row or quad: the shuffles need every lane.
  const int row = min(wanted_row, pooled.h - 1);
  const int begin = blockIdx.y * walk, end = min(begin + walk, pooled.d);
  x += size_t(blockIdx.z) * in.d * plane + min(quad, quads - 1);
  out += ((size_t(blockIdx.z) * pooled.d + begin) * pooled.h + row) * pooled.w + 2 * quad;
  const int top = first_tap(row) * quads, middle = (2 * row + 2) * quads;
  const int bottom = last_tap(row, in.h) * quads;

  auto pool_height = [&](int d) {
    const float4* at = x + size_t(d) * plane;
    const float4 a = __ldg(at + top), b = __ldg(at + middle), c = __ldg(at + bottom);
    return float4{larger(a.x, b.x, c.x), larger(a.y, b.y, c.y), larger(a.z, b.z, c.z),
                  larger(a.w, b.w, c.w)};
  };
  auto pool_width = [&](float4 v) {
    const float left_w = __shfl_up_sync(~0u, v.w, 1), right_x = __shfl_down_sync(~0u, v.x, 1);
    const float right_y = __shfl_down_sync(~0u, v.y, 1), right_w = __shfl_down_sync(~0u, v.w, 1);
    return float2{larger(quad > 0 ? left_w : v.z, v.z, right_y), larger(v.y, right_x, right_w)};
  };

  // An output's last plane is the first plane of the output three steps on.
  float2 now = pool_width(pool_height(first_tap(begin)));
  float2 next = pool_width(pool_height(2 * begin + 1));
  float2 after = pool_width(pool_height(2 * begin + 3));
#pragma unroll 1
  for (int d = begin; d < end; d++, out += pooled.h * pooled.w) {
    const float4 even = pool_height(2 * d + 2), odd = pool_height(last_tap(d, in.d));
    const float2 centre = pool_width(even), last = pool_width(odd);
    if (stores)
      __stcs(reinterpret_cast<float2*>(out),
             float2{larger(now.x, centre.x, last.x), larger(now.y, centre.y, last.y)});
    now = next, next = after, after = last;
  }
}

__global__ void pool_anything(const float* __restrict__ x, float* __restrict__ out,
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

static int divide_up(int a, int b) { return (a + b - 1) / b; }

// Returns null, or the text of the error.
extern "C" const char* launch(const float* x, float* out, long long* indices, size_t total,
                              int depth, int height, int width, int out_d, int out_h, int out_w,
                              int size, int stride, int padding, int dilation) {
  const Extent in{depth, height, width}, pooled{out_d, out_h, out_w};
  const size_t volumes = total / out_d / out_h / out_w;
  const bool is_kernelbench = size == 3 && stride == 2 && padding == 1 && dilation == 3 &&
                              out_d == (depth - 3) / 2 && out_h == (height - 3) / 2 &&
                              out_w == (width - 3) / 2;  // so no extra window from ceil_mode
  const bool fits = width % 4 == 0 && width <= 128 && volumes < 65536 && depth < 65536 &&
                    height < 65536;
  if (is_kernelbench && fits && !indices) {
    int lanes = 2;
    while (4 * lanes < width) lanes *= 2;
    const int rows_per_warp = 32 / lanes;
    const int rows = divide_up(min(out_h, lanes == 32 ? 31 : 16), rows_per_warp) * rows_per_warp;
    const int walk = lanes == 32 ? 4 : 3;
    const dim3 grid(divide_up(out_h, rows), divide_up(out_d, walk), volumes);
    pool_by_rows<<<grid, dim3(lanes, rows)>>>(reinterpret_cast<const float4*>(x), out, in, pooled,
                                              walk);
  } else {
    pool_anything<<<(total + 255) / 256, 256>>>(x, out, indices, total, in, pooled,
                                                {size, stride, padding, dilation});
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
