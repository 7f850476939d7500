// One pass reads and writes each element once. The launch is cooperative, so all blocks are
// resident, and the order in which they start does not matter.
//  - One block, the scanner, turns the tiles' sums into their prefixes. A look-back by every block
//    would crowd the few cache lines that hold the latest sums.
//  - The other blocks, the workers, take tiles in turn. A prefix comes some 10 us after its sum, so
//    a worker keeps a ring of tiles that fills its shared memory.
//  - A worker's warps have one job each, so that neither a load nor a sum waits for a prefix.
//  - DRAM is fastest with few loads in flight, and with prefetches into L2 just ahead of them.
//  - The scanner's carry is fp64. In fp32, its roundings could use up the tolerance.
#include <cooperative_groups.h>

#include "primitives.cuh"

constexpr int WARPS = 4;      // %CHOICE% WARPS warps 4,8
constexpr int ROWS = 8;       // %CHOICE% ROWS rows 4,8
constexpr int IN_FLIGHT = 3;  // %CHOICE% IN_FLIGHT inflight 1,2,3
constexpr int AHEAD = 2;      // %CHOICE% AHEAD ahead 1,2,3
constexpr int POLLERS = 4;    // %CHOICE% POLLERS pollers 2,3,4
// A worker has WARPS warps that scan, as many that sum, the pollers, and a loader.
constexpr int ALL_WARPS = 2 * WARPS + POLLERS + 1, THREADS = ALL_WARPS * 32;
constexpr int ROW = 32 * 4, TILE = WARPS * ROWS * ROW;

struct alignas(128) Stage {
  float4 tile[WARPS][ROWS][32];
  float warp_sums[WARPS], prefix;
  Barrier full, summed, has_prefix, empty;
};

struct Job {
  const float* x;
  float* out;
  size_t size;
  Mailbox *sums, *prefixes;  // one of each for a tile
  int tiles, stages;
};

// A warp's way through its worker's tiles and round the ring.
struct Cursor {
  const Job& job;
  Stage* ring;
  int tile = blockIdx.x - 1, slot = 0, lap = 0;

  __device__ bool has_tile() const { return tile < job.tiles; }
  __device__ Stage& stage() const { return ring[slot]; }
  __device__ size_t start() const { return size_t(tile) * TILE; }
  __device__ int count() const { return min(job.size - start(), size_t(TILE)); }
  __device__ void advance(int steps = 1) {
    tile += steps * (gridDim.x - 1), slot += steps;
    if (slot >= job.stages) slot -= job.stages, lap++;
  }
};

__device__ void prefetch_tile(Cursor at, int steps_ahead) {
  at.advance(steps_ahead);
  if (at.start() + TILE <= at.job.size) prefetch<TILE>(at.job.x + at.start());
}

__device__ void load_tiles(Cursor at) {
  Cursor oldest = at;
  for (int started = 0; at.has_tile(); at.advance(), started++) {
    at.stage().empty.wait_for(at.lap - 1);
    if (started >= IN_FLIGHT) oldest.stage().full.wait_for(oldest.lap), oldest.advance();
    __syncwarp();  // a lane that fell a lap behind would miss its phase
    copy_async<TILE>(at.stage().tile[0][0], at.job.x + at.start(), at.count(), at.stage().full);
    prefetch_tile(at, AHEAD);
  }
}

__device__ void sum_tiles(Cursor at, int warp, int lane) {
  for (; at.has_tile(); at.advance()) {
    Stage& stage = at.stage();
    stage.full.wait_for(at.lap);
    float sum = 0;
#pragma unroll
    for (const auto& row : stage.tile[warp]) {
      const float4 four = row[lane];
      sum += (four.x + four.y) + (four.z + four.w);
    }
    sum = warp_sum(sum);
    if (lane == 0) stage.warp_sums[warp] = sum;
    asm volatile("bar.sync 1, %0;" : : "n"(WARPS * 32) : "memory");
    if (warp == 0 && lane == 0) {
      for (int other = 1; other < WARPS; other++) sum += stage.warp_sums[other];
      at.job.sums[at.tile].send(sum);
      stage.summed.arrive();
    }
  }
}

// A poll takes longer than a tile does, so several threads take turns.
__device__ void poll_prefixes(Cursor at, int poller) {
  for (at.advance(poller); at.has_tile(); at.advance(POLLERS)) {
    Stage& stage = at.stage();
    stage.summed.wait_for(at.lap);
    stage.prefix = at.job.prefixes[at.tile].receive();
    stage.has_prefix.arrive();
  }
}

__device__ float4 operator+(float4 four, float term) {
  return {four.x + term, four.y + term, four.z + term, four.w + term};
}

__device__ void scan_tiles(Cursor at, int warp, int lane) {
  for (; at.has_tile(); at.advance()) {
    Stage& stage = at.stage();
    stage.summed.wait_for(at.lap);
    float4 rows[ROWS];
    float before = 0;
#pragma unroll
    for (int other = 0; other < WARPS - 1; other++)
      if (other < warp) before += stage.warp_sums[other];
#pragma unroll
    for (int row = 0; row < ROWS; row++) rows[row] = stage.tile[warp][row][lane];
#pragma unroll
    for (float4& four : rows) {
      four.y += four.x, four.z += four.y, four.w += four.z;
      const float inclusive = warp_inclusive_scan(four.w);
      four = four + (before + (inclusive - four.w));
      before += __shfl_sync(ALL_LANES, inclusive, 31);
    }
    stage.has_prefix.wait_for(at.lap);
    const float prefix = stage.prefix;
    __syncwarp();
    if (lane == 0) stage.empty.arrive();

    const int first = warp * ROWS * ROW + lane * 4;
    float* out = at.job.out + at.start() + first;
    if (at.count() == TILE) {
#pragma unroll
      for (int row = 0; row < ROWS; row++)
        __stcs(reinterpret_cast<float4*>(out + row * ROW), rows[row] + prefix);
    } else {
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        const float sums[] = {rows[row].x, rows[row].y, rows[row].z, rows[row].w};
#pragma unroll
        for (int k = 0; k < 4; k++)
          if (first + row * ROW + k < at.count()) out[row * ROW + k] = sums[k] + prefix;
      }
    }
  }
}

// The scanner's warps take 32 tiles at a time, and pass the carry round. A prefix thus waits for up
// to 31 later sums, which the workers' rings have room for.
__device__ void scan_sums(const Job& job, int warp, int lane) {
  __shared__ Barrier has_carry[ALL_WARPS];
  __shared__ double shared_carry;
  if (lane == 0) has_carry[warp].init(1);
  if (threadIdx.x == 0) shared_carry = 0, has_carry[0].arrive();
  __syncthreads();
  for (int lap = 0, first = warp * 32; first < job.tiles; lap++, first += THREADS) {
    const int tile = first + lane;
    // The mailboxes have left L2 since they were emptied.
    if (const int later = tile + 4 * THREADS; later < job.tiles && lane % 8 == 0)
      asm volatile("prefetch.global.L2 [%0];" : : "l"(job.sums + later));
    unsigned bits;
    do bits = tile < job.tiles ? job.sums[tile].peek() : 0;
    while (__any_sync(ALL_LANES, bits == Mailbox::EMPTY));
    const float sum = __uint_as_float(bits), inclusive = warp_inclusive_scan(sum);
    double carry = 0;
    if (lane == 31) {
      has_carry[warp].wait_for(lap);
      carry = shared_carry, shared_carry = carry + inclusive;
      has_carry[(warp + 1) % ALL_WARPS].arrive();
    }
    carry = __shfl_sync(ALL_LANES, carry, 31);
    if (tile < job.tiles) job.prefixes[tile].send(carry + (inclusive - sum));
  }
}

__global__ void __launch_bounds__(THREADS, 1) scan(const Job job) {
  extern __shared__ Stage ring[];
  // The shuffle tells the compiler that a warp takes one branch.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const bool is_scanner = blockIdx.x == 0;
  const Cursor first{job, ring};
  // DRAM can already work during the grid's barrier.
  if (!is_scanner && warp < AHEAD) prefetch_tile(first, warp);
  if (threadIdx.x < job.stages) {
    Stage& stage = ring[threadIdx.x];
    stage.full.init(1), stage.summed.init(1), stage.has_prefix.init(1), stage.empty.init(WARPS);
  }
  for (int tile = blockIdx.x * THREADS + threadIdx.x; tile < job.tiles; tile += gridDim.x * THREADS)
    job.sums[tile] = job.prefixes[tile] = {Mailbox::EMPTY};
  cooperative_groups::this_grid().sync();

  if (is_scanner)
    scan_sums(job, warp, lane);
  else if (warp < WARPS)
    scan_tiles(first, warp, lane);
  else if (warp < 2 * WARPS)
    sum_tiles(first, warp - WARPS, lane);
  else if (warp == ALL_WARPS - 1)
    load_tiles(first);
  else if (lane == 0)
    poll_prefixes(first, warp - 2 * WARPS);
}

static int tiles_for(size_t size) { return (size + TILE - 1) / TILE; }

// Rounded up, so that a scanning warp's 32 prefixes lie in one cache line.
extern "C" size_t mailboxes_for(size_t size) { return 2 * ((tiles_for(size) + 31) / 32 * 32); }

// Returns null, or the text of the error.
extern "C" const char* launch(const float* x, float* out, Mailbox* mailboxes, size_t size) {
  constexpr int SCANNER_BYTES = 256;  // of static shared memory
  int device = 0, multiprocessors = 0, shared_bytes = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  const int tiles = tiles_for(size), stages = (shared_bytes - SCANNER_BYTES) / sizeof(Stage);
  if (stages < POLLERS || stages <= IN_FLIGHT) return "too few tiles fit in shared memory";
  Job job{x, out, size, mailboxes, mailboxes + mailboxes_for(size) / 2, tiles, stages};
  void* arguments[] = {&job};
  const int workers = min(tiles, multiprocessors - 1), ring_bytes = stages * sizeof(Stage);
  cudaFuncSetAttribute(scan, cudaFuncAttributeMaxDynamicSharedMemorySize, ring_bytes);
  cudaLaunchCooperativeKernel(scan, 1 + workers, THREADS, arguments, ring_bytes);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
