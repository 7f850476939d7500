// Two sorts, chosen by the range of the keys, which the host reads.
// Where the input spans fewer floats than it has elements, and nearby elements have close values,
// counting each float is enough to sort it.
// Any other input is partitioned into buckets, which are finished in shared memory.
#include "counting.cuh"
#include "keys.cuh"
#include "partition.cuh"

constexpr unsigned MIN_BINS = 1 << 17;  // so many cost a small input next to nothing

__host__ __device__ inline unsigned max_bins(unsigned size) { return max(size, MIN_BINS); }

struct Survey {
  Range sample, whole;
  unsigned misses;  // about so many keys lie outside their chunk's window

  // Each miss is a global atomic, and those at one address take turns.
  bool suits_counting(unsigned size) const {
    return whole.span() < max_bins(size) && misses <= MIN_BINS + size / 64;
  }
};

__global__ void sample_range(const float* __restrict__ x, unsigned size, Survey* survey) {
  Range range{};
  range.add(key_of(x[size_t(size - 1) * threadIdx.x / 31]));
  range = range.across_warp();
  if (threadIdx.x == 0) *survey = {range, range, 0};
}

// If the sample's range is too wide for counting already, the input need not be read.
__global__ void __launch_bounds__(CHUNK_THREADS)
    find_ranges(const float* __restrict__ x, unsigned size, const Range* __restrict__ sample,
                Survey* survey, Range* chunks) {
  if (sample->span() >= max_bins(size)) return;
  Range range{};
  for_each_key(x, size, blockIdx.x, [&](unsigned key) { range.add(key); });
  range = block_range(range);
  if (threadIdx.x == 0) survey->whole.add_atomically(chunks[blockIdx.x] = range);
  if (range.span() < counting::WINDOW) return;
  constexpr unsigned STRIDE = CHUNK / CHUNK_THREADS;
  const unsigned at = blockIdx.x * CHUNK + threadIdx.x * STRIDE + threadIdx.x % STRIDE;
  const bool is_miss = at < size && key_of(x[at]) - range.lowest() >= counting::WINDOW;
  const unsigned misses = __syncthreads_count(is_miss);
  if (threadIdx.x == 0) atomicAdd(&survey->misses, misses * STRIDE);
}

extern "C" size_t scratch_words(size_t size) {
  Arena shared{};
  shared.take<Survey>(1), shared.take<Range>(tile_count(size, CHUNK));
  Arena one = shared, other = shared;
  counting::Scratch(one, max_bins(size));
  partition::Scratch(other, size);
  return max(one.next, other.next) / sizeof(unsigned);
}

// Returns null, or the text of the error. `size` is below 2^31.
extern "C" const char* launch(const float* x, float* out, unsigned* scratch, size_t size) {
  Arena arena{reinterpret_cast<size_t>(scratch)};
  Survey *survey = arena.take<Survey>(1), found;
  Range* chunks = arena.take<Range>(tile_count(size, CHUNK));
  sample_range<<<1, 32>>>(x, size, survey);
  find_ranges<<<tile_count(size, CHUNK), CHUNK_THREADS>>>(x, size, &survey->sample, survey, chunks);
  if (cudaMemcpy(&found, survey, sizeof found, cudaMemcpyDeviceToHost) == cudaSuccess) {
    if (found.suits_counting(size))
      counting::sort(x, out, size, found.whole, chunks, {arena, max_bins(size)});
    else
      partition::sort(x, out, size, {arena, size});
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
