// Where the input spans few distinct floats, counting how often each occurs is enough to sort it.
//  - The first pass finds the range of the keys. The host reads it, and chooses the method.
//  - A counting sort reads the input once more and writes the output once. A block counts in a
//    window of shared memory that starts at its lowest key, and other keys go to global memory.
//  - Each block of the output then marks where each key starts, and fills the gaps.
// An input that spans more floats than it has elements takes the radix sort.
#include "keys.cuh"
#include "radix.cuh"

constexpr int COUNTERS = 1024;  // %CHOICE% COUNTERS counting_threads 512,1024
constexpr int CHUNK = 32768;    // %CHOICE% CHUNK chunk 16384,32768,65536
constexpr int WINDOW = 24576;   // %CHOICE% WINDOW window 12288,24576
constexpr unsigned MIN_BINS = 1 << 17;
constexpr unsigned MAX_WALK = 16 * TILE;  // a tile with more bins bisects for each element instead

// The lowest key is stored inverted, so that both ends start at zero and grow by atomicMax.
struct Range {
  unsigned inverted_lowest, highest;
};

// Calls `visit` with each key of this block's chunk.
template <class Visit>
__device__ void for_each_key(const float* __restrict__ x, unsigned size, Visit visit) {
  const unsigned start = blockIdx.x * CHUNK;
  if (size - start < CHUNK) {
    for (unsigned at = start + threadIdx.x; at < size; at += COUNTERS) visit(key_of(x[at]));
    return;
  }
  const float4* fours = reinterpret_cast<const float4*>(x + start) + threadIdx.x;
#pragma unroll 1
  for (int at = 0; at < CHUNK / 4; at += 4 * COUNTERS) {
    float4 loaded[4];
#pragma unroll
    for (int k = 0; k < 4; k++) loaded[k] = fours[at + k * COUNTERS];
#pragma unroll
    for (const float4& four : loaded)
      visit(key_of(four.x)), visit(key_of(four.y)), visit(key_of(four.z)), visit(key_of(four.w));
  }
}

// ranges[0] gets the whole input's range, and ranges[1 + i] that of chunk i.
__global__ void __launch_bounds__(COUNTERS)
    find_ranges(const float* __restrict__ x, unsigned size, Range* ranges) {
  __shared__ Range chunk;
  if (threadIdx.x == 0) chunk = {};
  __syncthreads();
  unsigned lowest = ~0u, highest = 0;
  for_each_key(x, size,
               [&](unsigned key) { lowest = min(lowest, key), highest = max(highest, key); });
  lowest = __reduce_min_sync(~0u, lowest), highest = __reduce_max_sync(~0u, highest);
  if (threadIdx.x % 32 == 0) {
    atomicMax(&chunk.inverted_lowest, ~lowest);
    atomicMax(&chunk.highest, highest);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    ranges[1 + blockIdx.x] = chunk;
    atomicMax(&ranges->inverted_lowest, chunk.inverted_lowest);
    atomicMax(&ranges->highest, chunk.highest);
  }
}

__global__ void __launch_bounds__(COUNTERS)
    count_keys(const float* __restrict__ x, unsigned size, const Range* ranges, unsigned lowest,
               unsigned* bins) {
  extern __shared__ unsigned window[];
  const Range own = ranges[1 + blockIdx.x];
  const unsigned base = ~own.inverted_lowest, used = min(own.highest - base + 1, WINDOW);
  for (unsigned at = threadIdx.x; at < used; at += COUNTERS) window[at] = 0;
  __syncthreads();
  if (own.highest - base < WINDOW)  // this halves the instructions for a key
    for_each_key(x, size, [&](unsigned key) { atomicAdd(window + (key - base), 1); });
  else
    for_each_key(x, size, [&](unsigned key) {
      if (key - base < WINDOW)
        atomicAdd(window + (key - base), 1);
      else
        atomicAdd(bins + (key - lowest), 1);
    });
  __syncthreads();
  for (unsigned at = threadIdx.x; at < used; at += COUNTERS)
    if (const unsigned count = window[at]) atomicAdd(bins + (base - lowest + at), count);
}

// The bin of the output's element at `place`, which lies in [low, high).
__device__ unsigned bin_of(const unsigned* starts, unsigned place, unsigned low, unsigned high) {
  while (high - low > 1) {
    const unsigned middle = (low + high) / 2;
    if (starts[middle] <= place)
      low = middle;
    else
      high = middle;
  }
  return low;
}

// For each tile of the output, the bin of its first element.
__global__ void __launch_bounds__(THREADS)
    find_first_bins(const unsigned* __restrict__ starts, unsigned bins, unsigned size,
                    unsigned* first_bins) {
  const unsigned tile = blockIdx.x * THREADS + threadIdx.x;
  if (tile <= tile_count(size))
    first_bins[tile] = bin_of(starts, min(tile * TILE, size - 1), 0, bins);
}

__global__ void __launch_bounds__(THREADS)
    write_keys(const unsigned* __restrict__ starts, const unsigned* __restrict__ first_bins,
               unsigned lowest, float* __restrict__ out, unsigned size) {
  // A thread fills ITEMS neighbours. The padding keeps those of a warp in different banks.
  __shared__ unsigned keys[TILE + TILE / 32];
  const auto key_at = [&](unsigned place) -> unsigned& { return keys[place + place / 32]; };
  const unsigned start = blockIdx.x * TILE, own = threadIdx.x * ITEMS;
  const unsigned first = first_bins[blockIdx.x], last = first_bins[blockIdx.x + 1];
  if (last - first > MAX_WALK) {
    for (unsigned at = start + threadIdx.x; at < min(start + TILE, size); at += THREADS)
      out[at] = value_of(lowest + bin_of(starts, at, first, last + 1));
    return;
  }
#pragma unroll
  for (int k = 0; k < ITEMS; k++) key_at(k * THREADS + threadIdx.x) = lowest + first;
  __syncthreads();
  for (unsigned bin = first + 1 + threadIdx.x; bin <= last; bin += THREADS)
    if (const unsigned at = starts[bin]; at - start < TILE && starts[bin + 1] > at)
      key_at(at - start) = lowest + bin;
  __syncthreads();
  unsigned held[ITEMS], key = 0;
#pragma unroll
  for (int k = 0; k < ITEMS; k++) held[k] = key = max(key, key_at(own + k));
  key = block_exclusive_scan(key, Max{});
#pragma unroll
  for (int k = 0; k < ITEMS; k++) key_at(own + k) = max(key, held[k]);
  __syncthreads();
  float* to = out + start + threadIdx.x;
  const unsigned* from = &key_at(threadIdx.x);
  const int remaining = size - start - threadIdx.x;
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const float value = value_of(from[k * (THREADS + THREADS / 32)]);
    if (k * THREADS < remaining) __stcs(to + k * THREADS, value);
  }
}

// Where the arrays lie in the scratch memory, in words.
struct Layout {
  size_t table, tile_sums, first_bins, ranges, end;

  explicit Layout(size_t size) {
    const size_t tiles = tile_count(max(size, size_t(MIN_BINS))) + 1;
    table = tiles * TILE;  // behind the bins, or the radix sort's spare copy
    tile_sums = table + size_t(table_tiles(size)) * TILE;
    first_bins = tile_sums + tiles;
    ranges = first_bins + tiles;
    end = ranges + 2 * (1 + tile_count(size, CHUNK));
  }
};

extern "C" size_t scratch_words(size_t size) { return Layout(size).end; }

static void counting_sort(const float* x, float* out, unsigned size, unsigned lowest, unsigned bins,
                          unsigned* scratch, Layout at) {
  const unsigned tiles = tile_count(bins + 1), window_bytes = WINDOW * sizeof(unsigned);
  const Range* ranges = reinterpret_cast<Range*>(scratch + at.ranges);
  unsigned* first_bins = scratch + at.first_bins;
  cudaMemsetAsync(scratch, 0, size_t(tiles) * TILE * sizeof(unsigned));
  cudaFuncSetAttribute(count_keys, cudaFuncAttributeMaxDynamicSharedMemorySize, window_bytes);
  count_keys<<<tile_count(size, CHUNK), COUNTERS, window_bytes>>>(x, size, ranges, lowest, scratch);
  exclusive_scan(scratch, tiles, scratch + at.tile_sums);
  const unsigned searches = tile_count(size) + 1;
  find_first_bins<<<tile_count(searches, THREADS), THREADS>>>(scratch, bins, size, first_bins);
  write_keys<<<tile_count(size), THREADS>>>(scratch, first_bins, lowest, out, size);
}

// Returns null, or the text of the error. `size` is below 2^31.
extern "C" const char* launch(const float* x, float* out, unsigned* scratch, size_t size) {
  const Layout at(size);
  Range* ranges = reinterpret_cast<Range*>(scratch + at.ranges);
  Range whole;
  cudaMemsetAsync(ranges, 0, sizeof whole);
  find_ranges<<<tile_count(size, CHUNK), COUNTERS>>>(x, size, ranges);
  if (cudaMemcpy(&whole, ranges, sizeof whole, cudaMemcpyDeviceToHost) == cudaSuccess) {
    const unsigned lowest = ~whole.inverted_lowest, span = whole.highest - lowest;
    if (span < max(unsigned(size), MIN_BINS))
      counting_sort(x, out, size, lowest, span + 1, scratch, at);
    else
      radix_sort(x, out, size, reinterpret_cast<float*>(scratch), scratch + at.table,
                 scratch + at.tile_sums);
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
