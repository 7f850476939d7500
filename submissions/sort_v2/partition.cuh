// A sort for any floats: partition them into 256 buckets, level by level, until the buckets fit in
// shared memory.
//  - Floats crowd into a few exponents, so the first level cuts by a histogram of the top 14 bits.
//  - A bucket that is still too large is a segment of the next level, which cuts its range evenly.
//    Two levels are enough for 10^8 smoothly spread floats.
//  - Neighbouring small buckets together make a leaf.
// Equal keys need no order, so one atomic ranks a key. A stable radix sort spends most of its time
// on that.
#pragma once
#include "leaves.cuh"

namespace partition {

using leaves::Leaf;
constexpr int BUCKETS = 256;
constexpr int TILE_THREADS = 512;  // %CHOICE% TILE_THREADS tilethreads 256,512,1024
constexpr int TILE_ITEMS = 24;     // %CHOICE% TILE_ITEMS items 16,24,32
constexpr int TILE_RESIDENT = 2;   // %CHOICE% TILE_RESIDENT tiles 1,2,3,4
constexpr int TILE = TILE_THREADS * TILE_ITEMS;
constexpr int CELL_SHIFT = 18, CELLS = 1 << (32 - CELL_SHIFT);
// The first level spends these buckets on cuts at fixed keys, and the others on equal shares of
// the input. Or the bucket around zero would span too many exponents for an even cut.
constexpr int FIXED_CUTS = 64;

struct Segment {
  unsigned start, count, first_tile;
  LinearBins<BUCKETS> bucket_of;
};
// A segment's counts by bucket, which then become the next free place in each.
struct Census {
  unsigned counts[BUCKETS];
  Range range;
};
struct Totals {
  unsigned leaves, segments, tiles;
};
// What one level leaves to do.
struct Work {
  Leaf* leaves;
  Segment* segments;
  unsigned* segment_of;  // by tile
  Totals* totals;
};

// A block's share of a segment.
struct Tile {
  unsigned segment, start, count;
  LinearBins<BUCKETS> bucket_of;

  __device__ Tile(Work work, unsigned index) : segment(work.segment_of[index]) {
    const Segment whole = work.segments[segment];
    const unsigned before = (index - whole.first_tile) * TILE;
    start = whole.start + before, count = min(whole.count - before, TILE);
    bucket_of = whole.bucket_of;
  }
};

// Lists the work for the buckets that begin at `start`, given each thread's bucket's count and
// range. Returns where that bucket begins.
__device__ unsigned list_work(unsigned start, unsigned count, Range range, Work work) {
  __shared__ unsigned starts[BUCKETS + 1], reaches[BUCKETS];
  __shared__ bool is_first[BUCKETS];
  const unsigned bucket = threadIdx.x;
  start += block_exclusive_scan(count, Sum{});
  starts[bucket] = start, is_first[bucket] = false;
  if (bucket == BUCKETS - 1) starts[BUCKETS] = start + count;
  __syncthreads();
  unsigned reach = bucket + 1;  // the end of the longest leaf that could begin here
  for (unsigned step = BUCKETS / 2; step; step /= 2)
    if (reach + step <= BUCKETS && starts[reach + step] - start <= leaves::CAPACITY) reach += step;
  reaches[bucket] = reach;
  __syncthreads();
  if (bucket == 0)
    for (unsigned first = 0; first < BUCKETS; first = reaches[first]) is_first[first] = true;
  __syncthreads();

  if (count > leaves::CAPACITY) {
    const unsigned segment = atomicAdd(&work.totals->segments, 1), tiles = tile_count(count, TILE);
    const unsigned first_tile = atomicAdd(&work.totals->tiles, tiles);
    work.segments[segment] = {start, count, first_tile, LinearBins<BUCKETS>::over(range)};
    for (unsigned tile = 0; tile < tiles; tile++) work.segment_of[first_tile + tile] = segment;
  } else if (is_first[bucket] && starts[reach] > start) {
    work.leaves[atomicAdd(&work.totals->leaves, 1)] = {start, starts[reach] - start};
  }
  return start;
}

// Stores a tile's keys in their buckets. Sorting them in shared memory first coalesces the stores.
template <class BucketOf>
__device__ void scatter(const unsigned (&keys)[TILE_ITEMS], unsigned count, BucketOf bucket_of,
                        unsigned* cursors, unsigned* target) {
  __shared__ unsigned counts[BUCKETS], to_target[BUCKETS];
  extern __shared__ unsigned grouped[];
  const int remaining = count - threadIdx.x;
  const bool has_bucket = threadIdx.x < BUCKETS;
  if (has_bucket) counts[threadIdx.x] = 0;
  unsigned ranks[TILE_ITEMS], differs = 0;  // the bucket in the low byte, and the rank in it above
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++) ranks[k] = bucket_of(keys[k]);
  const unsigned common = __shfl_sync(~0u, ranks[0], 0);
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++) differs |= ranks[k] ^ common;
  __syncthreads();
  // In a sorted input a warp's keys share a bucket, and their atomics would take turns.
  if (__all_sync(~0u, !differs && remaining > (TILE_ITEMS - 1) * TILE_THREADS)) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned first =
        __shfl_sync(~0u, lane ? 0 : atomicAdd(counts + common, 32 * TILE_ITEMS), 0);
#pragma unroll
    for (int k = 0; k < TILE_ITEMS; k++) ranks[k] += (first + 32 * k + lane) * BUCKETS;
  } else {
#pragma unroll
    for (int k = 0; k < TILE_ITEMS; k++)
      if (k * TILE_THREADS < remaining) ranks[k] += atomicAdd(counts + ranks[k], 1) * BUCKETS;
  }
  __syncthreads();

  const unsigned own = has_bucket ? counts[threadIdx.x] : 0;
  const unsigned reserved = own ? atomicAdd(cursors + threadIdx.x, own) : 0;
  const unsigned start = block_exclusive_scan(own, Sum{});
  if (has_bucket) counts[threadIdx.x] = start;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++)
    if (k * TILE_THREADS < remaining)
      grouped[counts[ranks[k] % BUCKETS] + ranks[k] / BUCKETS] = keys[k];
  if (has_bucket) to_target[threadIdx.x] = reserved - start;  // late, so nothing waits for it
  __syncthreads();
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++) {
    const unsigned at = k * TILE_THREADS + threadIdx.x;
    if (at < count) target[to_target[bucket_of(grouped[at])] + at] = grouped[at];
  }
}

// Past the tile's end, its last element is repeated.
template <class T>
__device__ void load_tile(const T* __restrict__ source, unsigned count, T (&items)[TILE_ITEMS]) {
  if (count == TILE) {
#pragma unroll
    for (int k = 0; k < TILE_ITEMS; k++) items[k] = __ldcs(source + k * TILE_THREADS + threadIdx.x);
  } else {
#pragma unroll
    for (int k = 0; k < TILE_ITEMS; k++)
      items[k] = source[min(k * TILE_THREADS + threadIdx.x, count - 1)];
  }
}

__global__ void __launch_bounds__(CHUNK_THREADS)
    count_cells(const float* __restrict__ x, unsigned size, unsigned* cells) {
  extern __shared__ unsigned counts[];
  for (unsigned cell = threadIdx.x; cell < CELLS; cell += CHUNK_THREADS) counts[cell] = 0;
  __syncthreads();
  for (unsigned chunk = blockIdx.x; chunk < tile_count(size, CHUNK); chunk += gridDim.x)
    for_each_key(x, size, chunk, [&](unsigned key) { atomicAdd(counts + (key >> CELL_SHIFT), 1); });
  __syncthreads();
  for (unsigned cell = threadIdx.x; cell < CELLS; cell += CHUNK_THREADS)
    if (counts[cell]) atomicAdd(cells + cell, counts[cell]);
}

// Gives each cell of the histogram its bucket.
__global__ void __launch_bounds__(BUCKETS)
    plan_first_level(const unsigned* __restrict__ cells, unsigned size, unsigned char* buckets,
                     Census* census, Work work) {
  constexpr int OWN = CELLS / BUCKETS;
  __shared__ unsigned counts[BUCKETS];
  __shared__ Range ranges[BUCKETS];
  counts[threadIdx.x] = 0, ranges[threadIdx.x] = {};
  unsigned own[OWN], before = 0;
#pragma unroll
  for (int k = 0; k < OWN; k += 4) {
    const uint4 four = *reinterpret_cast<const uint4*>(cells + threadIdx.x * OWN + k);
    before +=
        (own[k] = four.x) + (own[k + 1] = four.y) + (own[k + 2] = four.z) + (own[k + 3] = four.w);
  }
  before = block_exclusive_scan(before, Sum{});
  const float per_key = float(BUCKETS - FIXED_CUTS) / size;
#pragma unroll
  for (int k = 0; k < OWN; k++) {
    if (!own[k]) continue;
    const unsigned cell = threadIdx.x * OWN + k, lowest = cell << CELL_SHIFT;
    const unsigned bucket = unsigned(before * per_key) + cell / (CELLS / FIXED_CUTS);
    buckets[cell] = bucket, before += own[k];
    atomicAdd(counts + bucket, own[k]);
    ranges[bucket].add_atomically({~lowest, lowest + (1 << CELL_SHIFT) - 1});
  }
  __syncthreads();
  census->counts[threadIdx.x] = list_work(0, counts[threadIdx.x], ranges[threadIdx.x], work);
}

__global__ void __launch_bounds__(TILE_THREADS, TILE_RESIDENT)
    scatter_input(const float* __restrict__ x, unsigned size,
                  const unsigned char* __restrict__ buckets, Census* census, unsigned* target) {
  const unsigned start = (gridDim.x - 1 - blockIdx.x) * TILE;  // L2 still holds the last tiles
  const unsigned count = min(size - start, TILE);
  float values[TILE_ITEMS];
  unsigned keys[TILE_ITEMS];
  load_tile(x + start, count, values);
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++) keys[k] = key_of(values[k]);
  const auto bucket_of = [=](unsigned key) -> unsigned { return buckets[key >> CELL_SHIFT]; };
  scatter(keys, count, bucket_of, census->counts, target);
}

__global__ void __launch_bounds__(TILE_THREADS)
    count_buckets(const unsigned* __restrict__ source, Work work, Census* censuses) {
  __shared__ unsigned counts[BUCKETS];
  const Tile tile(work, blockIdx.x);
  unsigned keys[TILE_ITEMS];
  load_tile(source + tile.start, tile.count, keys);
  if (threadIdx.x < BUCKETS) counts[threadIdx.x] = 0;
  __syncthreads();
  Range range{};
#pragma unroll
  for (int k = 0; k < TILE_ITEMS; k++) {
    range.add(keys[k]);
    if (k * TILE_THREADS + threadIdx.x < tile.count) atomicAdd(counts + tile.bucket_of(keys[k]), 1);
  }
  range = block_range(range);
  Census& census = censuses[tile.segment];
  if (threadIdx.x == 0) census.range.add_atomically(range);
  if (threadIdx.x < BUCKETS && counts[threadIdx.x])
    atomicAdd(census.counts + threadIdx.x, counts[threadIdx.x]);
}

__global__ void __launch_bounds__(BUCKETS)
    plan_level(const Segment* __restrict__ segments, Census* censuses, Work work) {
  const Segment segment = segments[blockIdx.x];
  const auto bucket_of = segment.bucket_of;
  Census& census = censuses[blockIdx.x];
  const Range all = census.range;
  if (all.span() == 0) return;
  const unsigned lowest = max(bucket_of.first_key(threadIdx.x), size_t(all.lowest()));
  const unsigned highest = min(bucket_of.first_key(threadIdx.x + 1) - 1, size_t(all.highest));
  unsigned& count = census.counts[threadIdx.x];
  count = list_work(segment.start, count, {~lowest, highest}, work);
}

// A segment of equal keys is sorted, so it goes to `out`. That may be `source` or `target`.
__global__ void __launch_bounds__(TILE_THREADS, TILE_RESIDENT)
    scatter_segments(const unsigned* source, Work work, Census* censuses, unsigned* target,
                     float* out) {
  const Tile tile(work, gridDim.x - 1 - blockIdx.x);
  Census& census = censuses[tile.segment];
  const Range all = census.range;
  unsigned keys[TILE_ITEMS];
  load_tile(source + tile.start, tile.count, keys);
  if (all.span()) return scatter(keys, tile.count, tile.bucket_of, census.counts, target);
  __syncthreads();
  for (unsigned at = threadIdx.x; at < tile.count; at += TILE_THREADS)
    out[tile.start + at] = value_of(all.highest);
}

struct Scratch {
  unsigned *spare, *cells;
  unsigned char* buckets;
  Census* censuses;
  Work work[2];  // a level reads one while it writes the other

  Scratch(Arena& arena, size_t size) {
    const size_t segments = size / leaves::CAPACITY + 1;
    spare = arena.take<unsigned>(size);
    cells = arena.take<unsigned>(CELLS);
    buckets = arena.take<unsigned char>(CELLS);
    censuses = arena.take<Census>(segments);
    // A leaf is the last of its segment, or with the next bucket it exceeds the capacity.
    for (Work& each : work)
      each = {arena.take<Leaf>(3 * segments), arena.take<Segment>(segments),
              arena.take<unsigned>(size / TILE + segments), arena.take<Totals>(1)};
  }
};

inline Totals totals_of(Work work) {
  Totals totals{};  // after an error, nothing is left to do
  cudaMemcpy(&totals, work.totals, sizeof totals, cudaMemcpyDeviceToHost);
  return totals;
}

inline void sort(const float* x, float* out, unsigned size, Scratch at) {
  constexpr auto SHARED_BYTES = cudaFuncAttributeMaxDynamicSharedMemorySize;
  constexpr int CELL_BYTES = CELLS * sizeof(unsigned), TILE_BYTES = TILE * sizeof(unsigned);
  cudaFuncSetAttribute(count_cells, SHARED_BYTES, CELL_BYTES);
  cudaFuncSetAttribute(scatter_input, SHARED_BYTES, TILE_BYTES);
  cudaFuncSetAttribute(scatter_segments, SHARED_BYTES, TILE_BYTES);
  int device, processors;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);

  unsigned* const buffers[2] = {reinterpret_cast<unsigned*>(out), at.spare};
  const unsigned counters = min(tile_count(size, CHUNK), 2u * processors);
  cudaMemsetAsync(at.cells, 0, CELL_BYTES);
  cudaMemsetAsync(at.work[0].totals, 0, sizeof(Totals));
  count_cells<<<counters, CHUNK_THREADS, CELL_BYTES>>>(x, size, at.cells);
  plan_first_level<<<1, BUCKETS>>>(at.cells, size, at.buckets, at.censuses, at.work[0]);
  Totals left = totals_of(at.work[0]);
  scatter_input<<<tile_count(size, TILE), TILE_THREADS, TILE_BYTES>>>(x, size, at.buckets,
                                                                      at.censuses, buffers[0]);
  for (int now = 0, next = 1;; now ^= 1, next ^= 1) {
    const Work work = at.work[now];
    leaves::sort(buffers[now], out, work.leaves, left.leaves);
    if (!left.segments) return;
    const unsigned tiles = left.tiles;
    cudaMemsetAsync(at.censuses, 0, left.segments * sizeof(Census));
    cudaMemsetAsync(at.work[next].totals, 0, sizeof(Totals));
    count_buckets<<<tiles, TILE_THREADS>>>(buffers[now], work, at.censuses);
    plan_level<<<left.segments, BUCKETS>>>(work.segments, at.censuses, at.work[next]);
    left = totals_of(at.work[next]);
    scatter_segments<<<tiles, TILE_THREADS, TILE_BYTES>>>(buffers[now], work, at.censuses,
                                                          buffers[next], out);
  }
}

}  // namespace partition
