// Why it is fast: it does under a twentieth of the direct sum's arithmetic, in one launch, and no
// spectrum ever leaves the SM.
//  - A block makes 2,048 outputs by overlap-save, with FFTs of 4,096 points. It cuts the filter
//    into parts of 2,048 taps, adds up their spectra in registers, and needs one inverse for all.
//  - One complex transform serves the signal and the filter. With z = signal + i filter, the
//    imaginary part of z convolved with itself is twice the answer, so the spectrum is squared.
//    The unwanted real part brings rounding errors, and on a periodic signal it grows with every
//    part. With values in [-1, 1] four parts are safe. Beyond that, each part gets two transforms.
//  - A transform is three radix-16 passes in registers. Squaring needs no order among the
//    frequencies, so the inverse retraces the passes and nothing is ever sorted.
//  - The next part's loads are in flight while this one is transformed.
//  - A short signal would leave most SMs idle. From sm_90 on, the blocks of a cluster then share
//    the parts out, and add up their results in each other's shared memory.
#include <cuda_runtime.h>

constexpr int RADIX = 16, HALF = RADIX / 2;
constexpr int THREADS = RADIX * RADIX;  // each holds RADIX points
constexpr int POINTS = RADIX * THREADS;
constexpr int PART = POINTS / 2;  // outputs of a block, and taps of a part
constexpr int FORWARD = -1, INVERSE = 1;

using Points = float2[RADIX];

__device__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }

// a times w. The forward transform uses w's conjugate.
template <int SIGN>
__device__ float2 complex_multiply(float2 a, float2 w) {
  return {a.x * w.x - SIGN * a.y * w.y, a.y * w.x + SIGN * a.x * w.y};
}

__device__ float2 root_of_unity(int power, int order) {
  float2 w;
  sincospif(2.0f * power / order, &w.y, &w.x);
  return w;
}

template <int SIGN>
__device__ void fft4(float2& a, float2& b, float2& c, float2& d) {
  const float2 even = a + c, odd = b + d, u = a - c, v = b - d;
  const float2 v_times_i = {-SIGN * v.y, SIGN * v.x};
  a = even + odd, b = u + v_times_i, c = even - odd, d = u - v_times_i;
}

template <int SIGN>
__device__ void fft16(Points& z) {
  constexpr float C = 0.92387953f, S = 0.38268343f, H = 0.70710678f;
  constexpr float2 ROOTS[] = {{1, 0},  {C, S},  {H, H},  {S, C},  {0, 1},
                              {-S, C}, {-H, H}, {-C, S}, {-1, 0}, {-C, -S}};
  Points t;
#pragma unroll
  for (int a = 0; a < 4; a++) {
    fft4<SIGN>(z[a], z[a + 4], z[a + 8], z[a + 12]);
#pragma unroll
    for (int b = 0; b < 4; b++)
      t[4 * a + b] = a && b ? complex_multiply<SIGN>(z[a + 4 * b], ROOTS[a * b]) : z[a + 4 * b];
  }
#pragma unroll
  for (int b = 0; b < 4; b++) fft4<SIGN>(t[b], t[b + 4], t[b + 8], t[b + 12]);
#pragma unroll
  for (int r = 0; r < RADIX; r++) z[r] = t[r];
}

// The points form a cube. Each pass transforms along one axis, and between two passes the threads
// trade lines through shared memory. The padding keeps all three axes free of bank conflicts.
struct Cube {
  static constexpr int ROW = RADIX + 1, PLANE = RADIX * ROW;
  float2 points[RADIX * PLANE];
  float2 roots[THREADS];  // the factors between the second pass and the third
};

struct Line {
  float2* first;
  int stride;
  __device__ void store(const Points& z) const {
#pragma unroll
    for (int r = 0; r < RADIX; r++) first[r * stride] = z[r];
  }
  __device__ void load(Points& z) const {
#pragma unroll
    for (int r = 0; r < RADIX; r++) z[r] = first[r * stride];
  }
};

template <int SIGN, int STRIDE>
__device__ void apply_twiddles(Points& z, const float2* roots) {
#pragma unroll
  for (int r = 1; r < RADIX; r++) z[r] = complex_multiply<SIGN>(z[r], roots[r * STRIDE]);
}

// One thread's share of a 4,096-point transform. Its point r is number r * THREADS + threadIdx.x.
struct Transform {
  Line across, down, along;  // the last two stay inside one plane, which half a warp owns
  Points outer_roots;
  const float2* inner_roots;

  __device__ Transform(Cube& cube) {
    const int high = threadIdx.x / RADIX, low = threadIdx.x % RADIX;
    across = {cube.points + high * Cube::ROW + low, Cube::PLANE};
    down = {cube.points + high * Cube::PLANE + low, Cube::ROW};
    along = {cube.points + high * Cube::PLANE + low * Cube::ROW, 1};
    inner_roots = cube.roots + low;
    cube.roots[threadIdx.x] = root_of_unity(high * low, THREADS);
#pragma unroll
    for (int r = 1; r < RADIX; r++) {
      const int rest = r & (r - 1);  // products of at most four exact roots stay accurate
      outer_roots[r] = rest ? complex_multiply<INVERSE>(outer_roots[rest], outer_roots[r - rest])
                            : root_of_unity(r * threadIdx.x, POINTS);
    }
  }

  __device__ void forward(Points& z) const {
    fft16<FORWARD>(z);
    apply_twiddles<FORWARD, 1>(z, outer_roots);
    __syncthreads();  // the last transform has been read
    across.store(z);
    __syncthreads();
    down.load(z);
    fft16<FORWARD>(z);
    apply_twiddles<FORWARD, RADIX>(z, inner_roots);
    down.store(z);
    __syncwarp();
    along.load(z);
    fft16<FORWARD>(z);
  }

  __device__ void inverse(Points& z) const {
    fft16<INVERSE>(z);
    along.store(z);
    __syncwarp();
    down.load(z);
    apply_twiddles<INVERSE, RADIX>(z, inner_roots);
    fft16<INVERSE>(z);
    down.store(z);
    __syncthreads();
    across.load(z);
    apply_twiddles<INVERSE, 1>(z, outer_roots);
    fft16<INVERSE>(z);
  }
};

// Loads this thread's share of PART values, from `first` on in steps of STEP. Outside the array
// they are 0.
template <int STEP>
__device__ void fetch(float (&values)[HALF], const float* array, long length, long first) {
#pragma unroll
  for (int r = 0; r < HALF; r++) {
    const size_t at = first + STEP * long(r * THREADS + threadIdx.x);
    values[r] = at < size_t(length) ? array[at] : 0;
  }
}

#if __CUDA_ARCH__ >= 900
// Sums the results of the cluster's blocks. Each block receives, adds up and stores some rows.
__device__ void store_sums(const float (&partial_sums)[HALF], float* out, long first, long n) {
  __shared__ float received[HALF][THREADS];
  const int blocks = gridDim.y, rank = blockIdx.y;
  __cluster_barrier_wait();  // the others have started, so their memory exists
#pragma unroll
  for (int r = 0; r < HALF; r++) {
    const int owner = r & (blocks - 1);
    float* slot = &received[r - owner + rank][threadIdx.x];
    *static_cast<float*>(__cluster_map_shared_rank(slot, owner)) = partial_sums[r];
  }
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  for (int r = 0; r < HALF; r += blocks) {
    float total = 0;
    for (int from = 0; from < blocks; from++) total += received[r + from][threadIdx.x];
    const long at = first + (r + rank) * THREADS + threadIdx.x;
    if (at < n) out[at] = total;
  }
}
#endif

// The grid is (tiles of PART outputs, blocks of a cluster). Each block takes `share` of the taps.
// Registers for two blocks on an SM would spill, which measured slower on all but the largest case.
template <bool IS_LONG>
__global__ void __launch_bounds__(THREADS, 1)
    convolve(const float* __restrict__ signal, const float* __restrict__ taps,
             float* __restrict__ out, long n, long k, long share) {
  __shared__ Cube cube;
  const long first = long(blockIdx.x) * PART, begin = blockIdx.y * share;
  const long end = min(begin + share, k);
  // One sample early, so that the outputs which do not wrap around are exactly the upper half.
  const long window = first - k / 2 - 1;
  float lower[HALF], upper[HALF], reversed[HALF];
  fetch<1>(lower, signal, n, window + begin);
  fetch<1>(upper, signal, n, window + begin + PART);
  fetch<-1>(reversed, taps, k, begin + PART - 1);
#if __CUDA_ARCH__ >= 900
  if (gridDim.y > 1) __cluster_barrier_arrive_relaxed();
#endif
  const Transform transform(cube);

  Points sum = {};
  long tap = begin;
  do {  // even with no taps left, since the inverse relies on this transform's barriers
    Points z, filter = {};
#pragma unroll
    for (int r = 0; r < HALF; r++) {
      z[r] = {lower[r], IS_LONG ? 0 : reversed[r]};
      filter[r].y = 2 * reversed[r];
      z[r + HALF] = {upper[r], 0};
      lower[r] = upper[r];
    }
    if (tap + PART < end) {
      fetch<1>(upper, signal, n, window + tap + 2 * PART);
      fetch<-1>(reversed, taps, k, tap + 2 * PART - 1);
    }
    transform.forward(z);
    if constexpr (IS_LONG) transform.forward(filter);
#pragma unroll
    for (int r = 0; r < RADIX; r++)
      sum[r] = sum[r] + complex_multiply<INVERSE>(z[r], IS_LONG ? filter[r] : z[r]);
  } while ((tap += PART) < end);
  transform.inverse(sum);

  float results[HALF];
#pragma unroll
  for (int r = 0; r < HALF; r++) results[r] = sum[r + HALF].y * (0.5f / POINTS);
#if __CUDA_ARCH__ >= 900
  if (gridDim.y > 1) return store_sums(results, out, first, n);
#endif
#pragma unroll
  for (int r = 0; r < HALF; r++) {
    const long at = first + r * THREADS + threadIdx.x;
    if (at < n) out[at] = results[r];
  }
}

static long ceil_div(long a, long b) { return (a + b - 1) / b; }

struct Launch : cudaLaunchConfig_t {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  Launch(unsigned tiles, unsigned blocks) : cudaLaunchConfig_t{dim3(tiles, blocks), dim3(THREADS)} {
    cluster.val.clusterDim = {1, blocks, 1};
    attrs = &cluster, numAttrs = blocks > 1;
  }
};

// How many clusters of `blocks` blocks this GPU runs at once.
static int max_active_clusters(unsigned blocks) {
  cudaFuncAttributes built{};
  cudaFuncGetAttributes(&built, convolve<false>);
  const Launch one(1, blocks);
  int clusters = 0;
  if (built.ptxVersion >= 90) cudaOccupancyMaxActiveClusters(&clusters, convolve<false>, &one);
  cudaGetLastError();  // a slice of a GPU may refuse, which only means that no cluster fits
  return clusters;
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float* signal, const float* taps, float* out, long n, long k) {
  static const int clusters_of_4 = max_active_clusters(4), clusters_of_2 = max_active_clusters(2);
  const long tiles = ceil_div(n, PART), parts = ceil_div(k, PART);
  // Each block has an inverse transform of its own, so sharing pays only while SMs are idle.
  const unsigned blocks = parts >= 4 && tiles <= clusters_of_4   ? 4
                          : parts >= 2 && tiles <= clusters_of_2 ? 2
                                                                 : 1;
  const Launch config(tiles, blocks);
  const auto kernel = parts > 4 ? convolve<true> : convolve<false>;
  cudaLaunchKernelEx(&config, kernel, signal, taps, out, n, k, ceil_div(parts, blocks) * PART);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
