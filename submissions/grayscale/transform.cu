// The four ways in which CCCL's DeviceTransform moves data, with its knobs, for `pk tune`.
// A block converts one tile of pixels, which it gets by:
//   prefetch    asking L2 for the whole tile, and then loading it float by float;
//   vectorized  wide loads straight into registers;
//   cp_async    16-byte asynchronous copies into shared memory (from sm_80 on);
//   bulk        one bulk copy into shared memory (from sm_90 on).
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

enum Algorithm { prefetch, vectorized, cp_async, bulk };

// %CHOICE% ALGORITHM alg prefetch,vectorized,cp_async,bulk
// %RANGE% THREADS tpb 128:1024:128
// %RANGE% BIAS_KIB bif -16:16:4
// %RANGE% UNROLL unrl 1:4:1
// %RANGE% PREFETCH_SECTORS pref 1:3:1
// %RANGE% VECTOR_POWER vsp2 1:6:1
constexpr Algorithm ALGORITHM = cp_async;
constexpr int THREADS = 256;
constexpr int BIAS_KIB = 0;          // added to the bytes that an SM keeps in flight
constexpr int UNROLL = 1;            // of the loop; for vectorized, the vectors of a thread
constexpr int PREFETCH_SECTORS = 1;  // of 32 bytes, from one prefetch to the next
constexpr int VECTOR_POWER = 1;      // log2 of a vector's pixels

// A knob that a method ignores stays at one value, and a thread's vectors must fit in registers.
// %REQUIRE% alg == prefetch || pref == 1
// %REQUIRE% alg == prefetch || alg == vectorized || unrl == 1
// %REQUIRE% alg == vectorized || vsp2 == 1
// %REQUIRE% alg != vectorized || (bif == 0 && tpb * (unrl << vsp2) <= 16384)
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
static_assert(ALGORITHM != bulk, "bulk copies need sm_90");
#endif

constexpr int PIXEL_BYTES = 12, VECTOR = 1 << VECTOR_POWER;
constexpr bool IS_STAGED = ALGORITHM == cp_async || ALGORITHM == bulk;

template <int COUNT>
struct alignas(COUNT % 4 ? 8 : 16) Floats {
  float at[COUNT];
};

__device__ float gray(const float* pixel) {
  return 0.2989f * pixel[0] + 0.5870f * pixel[1] + 0.1140f * pixel[2];
}

__device__ void convert(const float* tile, float* out, int pixels) {
#pragma unroll UNROLL
  for (int i = threadIdx.x; i < pixels; i += THREADS) out[i] = gray(tile + 3 * i);
}

__device__ void convert_vectors(const float* tile, float* out) {
  Floats<3 * VECTOR> loaded[UNROLL];
#pragma unroll
  for (int v = 0; v < UNROLL; v++)
    loaded[v] = reinterpret_cast<const Floats<3 * VECTOR>*>(tile)[v * THREADS + threadIdx.x];
#pragma unroll
  for (int v = 0; v < UNROLL; v++) {
    Floats<VECTOR> grays;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) grays.at[i] = gray(loaded[v].at + 3 * i);
    reinterpret_cast<Floats<VECTOR>*>(out)[v * THREADS + threadIdx.x] = grays;
  }
}

__device__ void prefetch_tile(const char* tile, int bytes) {
  constexpr int STRIDE = 32 * PREFETCH_SECTORS;
  for (int at = threadIdx.x * STRIDE; at < bytes; at += THREADS * STRIDE)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(tile + at));
}

__device__ void copy_async(char* staged, const char* tile, int bytes) {
  for (int at = threadIdx.x * 16; at < bytes; at += THREADS * 16)
    __pipeline_memcpy_async(staged + at, tile + at, 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

__device__ void copy_bulk(char* staged, const char* tile, int bytes) {
#if __CUDA_ARCH__ >= 900
  __shared__ unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived);
  const unsigned target = __cvta_generic_to_shared(staged);
  if (threadIdx.x == 0)
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;\n"
        "fence.proxy.async.shared::cta;\n"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
        :
        : "r"(barrier), "r"(target), "l"(tile), "r"(bytes)
        : "memory");
  __syncthreads();
  asm volatile(
      "{ .reg .pred done;\n"
      "WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
      "@!done bra WAIT; }"
      :
      : "r"(barrier)
      : "memory");
#endif
}

__global__ void __launch_bounds__(THREADS)
    to_gray(const float* __restrict__ x, float* __restrict__ out, size_t pixels, int tile_pixels) {
  extern __shared__ __align__(128) char staged[];
  const size_t first = size_t(blockIdx.x) * tile_pixels;
  // The side is even, so even the last tile is a multiple of 16 bytes.
  const int count = min(pixels - first, size_t(tile_pixels)), bytes = count * PIXEL_BYTES;
  const float* tile = x + 3 * first;
  const char* raw = reinterpret_cast<const char*>(tile);
  if constexpr (ALGORITHM == prefetch) prefetch_tile(raw, bytes);
  if constexpr (ALGORITHM == cp_async) copy_async(staged, raw, bytes);
  if constexpr (ALGORITHM == bulk) copy_bulk(staged, raw, bytes);
  if (ALGORITHM == vectorized && count == tile_pixels)
    convert_vectors(tile, out + first);
  else
    convert(IS_STAGED ? reinterpret_cast<const float*>(staged) : tile, out + first, count);
}

static int shared_bytes(int items) { return IS_STAGED ? items * THREADS * PIXEL_BYTES : 0; }

// The fewest pixels for each thread that keep enough bytes in flight and every SM busy.
static int items_per_thread(size_t pixels) {
  int device = 0, major = 0, multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  const int wanted = ((major < 9 ? 16 : major < 10 ? 48 : 64) + BIAS_KIB) * 1024;
  for (int items = 1;; items++) {
    int blocks = 0;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, to_gray, THREADS, shared_bytes(items));
    const size_t resident = size_t(blocks) * THREADS * items;
    const bool is_full = items == 32 || shared_bytes(items + 1) > 47 * 1024;
    if (is_full || resident * PIXEL_BYTES >= wanted || resident * multiprocessors >= pixels)
      return items;
  }
}

// Returns null, or the text of the error.
extern "C" const char* launch(const float* x, float* out, size_t pixels) {
  const int items = ALGORITHM == vectorized ? UNROLL * VECTOR : items_per_thread(pixels);
  const int tile = items * THREADS;
  to_gray<<<(pixels + tile - 1) / tile, THREADS, shared_bytes(items)>>>(x, out, pixels, tile);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
