// The product on Hopper: tensor copies feed wgmma through a ring of tiles in shared memory.
//  - One block stays on each SM. One of its threads loads, and two warpgroups multiply 64 rows
//    each. The two blocks of a cluster share a tile, and each loads half of B for both.
//  - A finished tile waits in registers, as fp16, and is stored during the next tile's products.
//  - The clock drops with the power drawn, so every byte moved costs time, even when it is hidden.
//    B and the result are marked evict-first, which keeps a band of A in L2 between waves.
// Tensor copies read zeros outside a matrix and write nothing there, so edges need no code.
#pragma once
#include "instructions.cuh"
#include "schedule.cuh"

constexpr int STAGES = 4;   // %CHOICE% STAGES stages 3,4
constexpr int SPACING = 8;  // %CHOICE% SPACING spacing 4,8,16
constexpr int CLUSTER = 2, GROUPS = 2, THREADS = (GROUPS + 1) * 128;
constexpr int ROWS = TILE_ROWS / CLUSTER, WARP_ROWS = 16, B_BOXES = WIDE / BOX;
constexpr int STAGE_BYTES = (GROUPS + B_BOXES) * BOX_BYTES, ALIGNMENT = 1024;
constexpr int OUT_BOX_BYTES = WARP_ROWS * ROW_BYTES;  // each multiplying warp has two such boxes
constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + GROUPS * 4 * 2 * OUT_BOX_BYTES + ALIGNMENT;

struct Maps {
  CUtensorMap a, b, out;
};

// The ring's shared-memory addresses, and one thread's place in it.
struct Ring {
  unsigned tiles, barriers, stage = 0, parity = 0;

  __device__ unsigned box(int n) const { return tiles + stage * STAGE_BYTES + n * BOX_BYTES; }
  __device__ unsigned full() const { return barriers + stage * 16; }
  __device__ unsigned empty() const { return full() + 8; }
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// A warp's 16 rows of a finished tile, which it stores a box at a time.
struct Result {
  const CUtensorMap& map;
  unsigned buffers;
  int next_box = B_BOXES, row = 0, column = 0, last_column = 0;
  unsigned pairs[B_BOXES][BOX / 4] = {};

  // A narrow tile's last box overlaps the one before it, so that all boxes have one size.
  template <int WIDTH>
  __device__ void take(const float (&sums)[128], int top, int left) {
    next_box = 0, row = top, column = left, last_column = left + WIDTH - BOX;
#pragma unroll
    for (int box = 0; box < B_BOXES; box++)
#pragma unroll
      for (int pair = 0; pair < BOX / 4; pair++) {
        const int index = (box + 1 < B_BOXES ? box * BOX : WIDTH - BOX) / 2 + 2 * pair;
        asm("cvt.rn.f16x2.f32 %0, %2, %1;"
            : "=r"(pairs[box][pair])
            : "f"(sums[index]), "f"(sums[index + 1]));
      }
  }

  __device__ void store_next_box() {
    const unsigned lane = threadIdx.x % 32, buffer = buffers + next_box % 2 * OUT_BOX_BYTES;
    if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    __syncwarp();
    // A loop, since only a constant can index registers.
#pragma unroll
    for (int box = 0; box < B_BOXES; box++) write_box_if(box == next_box, buffer, pairs[box]);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane == 0) store_box(buffer, map, row, column, evict_first());
    next_box++, column = min(column + BOX, last_column);
  }

  __device__ bool is_stored() const { return next_box == B_BOXES; }

  __device__ void store_rest() {
    while (!is_stored()) store_next_box();
  }
};

__device__ inline void load_tile(Ring& ring, const Maps& maps, Tile tile, int k) {
  const int rank = blockIdx.x % CLUSTER;
  for (int inner = 0; inner < k; inner += BOX, ring.advance()) {
    wait_for(ring.empty(), ring.parity ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(ring.full()), "n"(STAGE_BYTES)
                 : "memory");
    load_box(ring.box(0), maps.a, tile.row + rank * ROWS, inner, ring.full());
#pragma unroll
    for (int part = 0; part < B_BOXES / CLUSTER; part++) {
      const int box = rank * (B_BOXES / CLUSTER) + part;
      multicast_box(ring.box(GROUPS + box), maps.b, inner, tile.column + box * BOX, ring.full(),
                    evict_first());
    }
  }
}

template <int WIDTH>
__device__ void multiply_tile(Ring& ring, float (&sums)[128], Result& result, Tile tile, int warp,
                              int k) {
  const unsigned thread = threadIdx.x % 128;
  unsigned in_use = 0;
#pragma unroll 1
  for (int inner = 0; inner < k; inner += BOX, ring.advance()) {
    wait_for(ring.full(), ring.parity);
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
    const Operand a(ring.box(warp / 4)), b(ring.box(GROUPS));
#pragma unroll
    for (int step = 0; step < BOX; step += 16)
      multiply_step<WIDTH>(sums, a.descriptor(step * sizeof(half)), b.descriptor(step * ROW_BYTES),
                           step || inner);
    // This stage's products run on while the stage before it is handed back.
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (inner && thread < CLUSTER) arrive_in_block(in_use, thread);
    in_use = ring.empty();
    // A burst of stores would hold up the loads.
    if (!result.is_stored() && unsigned(inner / BOX + 1) % SPACING == 0) result.store_next_box();
  }
  result.store_rest();
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
  if (thread < CLUSTER) arrive_in_block(in_use, thread);
  result.take<WIDTH>(sums, tile.row + blockIdx.x % CLUSTER * ROWS + warp * WARP_ROWS, tile.column);
}

__global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, 1)
    multiply(const __grid_constant__ Maps maps, Schedule schedule, int k) {
  extern __shared__ char memory[];
  __shared__ u64 barriers[STAGES][2];
  Ring ring{unsigned(__cvta_generic_to_shared(memory) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT,
            unsigned(__cvta_generic_to_shared(barriers))};
  if (const unsigned map = threadIdx.x - GROUPS * 128; map < 3)
    asm volatile("prefetch.tensormap [%0];" : : "l"(&maps.a + map) : "memory");
  if (threadIdx.x < 2 * STAGES) {
    const unsigned arrivals = threadIdx.x % 2 ? GROUPS * CLUSTER : 1;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                 :
                 : "r"(ring.barriers + 8 * threadIdx.x), "r"(arrivals)
                 : "memory");
  }
  // Relaxed, since the mbarriers have had a fence of their own.
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  int index = blockIdx.x / CLUSTER;
  Tile tile = schedule[index];
  asm volatile("barrier.cluster.wait;" ::: "memory");
  // The shuffle tells the compiler that a warp takes one branch, which wgmma's pipelining needs.
  if (const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0); warp >= GROUPS * 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == GROUPS * 128)
      for (; index < schedule.tiles; tile = schedule[index += schedule.clusters])
        load_tile(ring, maps, tile, k);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Result result{maps.out, ring.tiles + STAGES * STAGE_BYTES + warp * 2 * OUT_BOX_BYTES};
    float sums[128] = {};
    for (; index < schedule.wide_tiles; tile = schedule[index += schedule.clusters])
      multiply_tile<WIDE>(ring, sums, result, tile, warp, k);
    for (; index < schedule.tiles; tile = schedule[index += schedule.clusters])
      multiply_tile<NARROW>(ring, sums, result, tile, warp, k);
    result.store_rest();
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
  // A block's shared memory must outlast the other's arrivals there.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

inline bool launch_matmul(const half* a, const half* b, half* out, int m, int n, int k) {
  Maps maps;
  if (!(encode_tensor_map(&maps.a, a, m, k, ROWS) && encode_tensor_map(&maps.b, b, k, n, BOX) &&
        encode_tensor_map(&maps.out, out, m, n, WARP_ROWS)))
    return false;
  int device = 0, multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  const Schedule schedule(m, n, multiprocessors / CLUSTER);
  cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  multiply<<<schedule.clusters * CLUSTER, THREADS, SHARED_BYTES>>>(maps, schedule, k);
  return true;
}
