// Six direct methods, for `pk tune` to compare over block and grid sizes. In each, a thread makes
// one output at a time. They differ in where it finds the signal:
//   basic    in global memory, with a bounds test for every tap;
//   tiled    in a shared tile, whose two halos are loaded by one thread each;
//   bstride  in a shared tile that all threads load together.
// With _c the filter is in constant memory. Putting it there is part of every call.
#include <cuda_runtime.h>

enum Method { basic, basic_c, tiled, tiled_c, bstride, bstride_c };

// %CHOICE% METHOD method basic,basic_c,tiled,tiled_c,bstride,bstride_c
// %CHOICE% BLOCK block 64,128,256,512
// %CHOICE% GRID grid 8,16,32,64,128
constexpr Method METHOD = basic;
constexpr int BLOCK = 256;
constexpr int GRID = 32;

constexpr bool IS_CONSTANT = METHOD == basic_c || METHOD == tiled_c || METHOD == bstride_c;
constexpr int MAX_TAPS = 8192;  // in one launch, so that the tile and the constants fit

__constant__ float constant_taps[MAX_TAPS];

struct Signal {
  const float* values;
  int length;
  __device__ float operator[](int i) const { return i >= 0 && i < length ? values[i] : 0; }
};

// tile[i] becomes signal[start + i], for a block's outputs and `count` taps.
__device__ void load_tile(float* tile, Signal signal, int start, int count) {
  const int thread = threadIdx.x, size = BLOCK + count - 1, halo = count / 2;
  if constexpr (METHOD == tiled || METHOD == tiled_c) {
    tile[halo + thread] = signal[start + halo + thread];
    if (thread == 0)
      for (int i = 0; i < halo; i++) tile[i] = signal[start + i];
    if (thread == BLOCK - 1)
      for (int i = halo + BLOCK; i < size; i++) tile[i] = signal[start + i];
  } else {
    for (int i = thread; i < size; i += BLOCK) tile[i] = signal[start + i];
  }
}

// Applies `count` taps, of which the first meets signal[i + shift] for output i.
__global__ void __launch_bounds__(BLOCK) slide(Signal signal, const float* __restrict__ taps,
                                               int count, int shift, bool accumulates, float* out) {
  extern __shared__ float tile[];
  const float* weights = IS_CONSTANT ? constant_taps : taps;
  for (int first = blockIdx.x * BLOCK; first < signal.length; first += GRID * BLOCK) {
    const int i = first + threadIdx.x;
    float sum = 0;
    if constexpr (METHOD == basic || METHOD == basic_c) {
      for (int j = 0; j < count; j++) sum += signal[i + shift + j] * weights[j];
    } else {
      load_tile(tile, signal, first + shift, count);
      __syncthreads();
      for (int j = 0; j < count; j++) sum += tile[threadIdx.x + j] * weights[j];
      __syncthreads();
    }
    if (i < signal.length) out[i] = accumulates ? out[i] + sum : sum;
  }
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float* signal, const float* taps, float* out, long n, long k) {
  if (n > 1 << 30) return "the signal is too long for 32-bit indices";
  for (int tap = 0; tap < k; tap += MAX_TAPS) {
    const int count = min(k - tap, long(MAX_TAPS));
    const int tile = METHOD == basic || METHOD == basic_c ? 0 : BLOCK + count - 1;
    if (IS_CONSTANT)
      cudaMemcpyToSymbolAsync(constant_taps, taps + tap, count * sizeof(float), 0,
                              cudaMemcpyDeviceToDevice);
    slide<<<GRID, BLOCK, tile * sizeof(float)>>>({signal, int(n)}, taps + tap, count, tap - k / 2,
                                                 tap > 0, out);
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
