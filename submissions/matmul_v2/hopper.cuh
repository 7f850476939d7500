// The product on Hopper: tensor copies feed wgmma through a ring of tiles in shared memory.
//  - One block stays on each SM. One of its threads loads, and two warpgroups multiply 64 x 256
//    elements each, so the next tile's loads overlap this one's stores.
//  - The blocks of a cluster cover tiles in one column, and each loads a part of B for all of them.
//  - Tiles go down bands of rows, so that the blocks that run together share A and B in L2.
// Tensor copies read zeros outside a matrix and write nothing there, so edges need no code.
#pragma once
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

constexpr int CLUSTER = 2;  // %CHOICE% CLUSTER cluster 1,2
constexpr int STAGES = 4;   // %CHOICE% STAGES stages 3,4
constexpr int BAND = 8;     // %CHOICE% BAND band 2,4,8,16
constexpr int ROWS = 128, COLUMNS = 256, THREADS = 3 * 128;
// Every copy moves a square box, whose rows are the 128 bytes of the swizzle.
constexpr int BOX = 64, BOX_BYTES = BOX * BOX * 2;
constexpr int A_BOXES = ROWS / BOX, B_BOXES = COLUMNS / BOX, OUT_BOXES = 2;
constexpr int STAGE_BYTES = (A_BOXES + B_BOXES) * BOX_BYTES, ALIGNMENT = 1024;
constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + A_BOXES * OUT_BOXES * BOX_BYTES + ALIGNMENT;

__host__ __device__ inline int ceil_div(int a, int b) { return (a - 1) / b + 1; }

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

__device__ inline void wait_for(unsigned barrier, unsigned parity) {
  unsigned is_done;
  do
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "selp.u32 %0, 1, 0, p;}"
        : "=r"(is_done)
        : "r"(barrier), "r"(parity)
        : "memory");
  while (!is_done);
}

__device__ inline void arrive_in_block(unsigned barrier, unsigned rank) {
  asm volatile(
      "{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [there];}"
      :
      : "r"(barrier), "r"(rank)
      : "memory");
}

__device__ inline void sync_warpgroup(int group) {
  asm volatile("bar.sync %0, 128;" : : "r"(1 + group) : "memory");
}

template <bool TO_CLUSTER>
__device__ void load_box(unsigned to, const CUtensorMap& map, int column, int row, unsigned full) {
  if (TO_CLUSTER)
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
        :
        : "r"(to), "l"(&map), "r"(column), "r"(row), "r"(full), "h"(short((1 << CLUSTER) - 1))
        : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];"
        :
        : "r"(to), "l"(&map), "r"(column), "r"(row), "r"(full)
        : "memory");
}

// wgmma's descriptor of a matrix in shared memory. Address and offsets count 16-byte units.
__device__ inline unsigned long long descriptor(unsigned address) {
  constexpr unsigned LEADING_OFFSET = BOX_BYTES / 16;      // between B's groups of 64 columns
  constexpr unsigned long long STRIDE_OFFSET = 1024 / 16;  // between groups of 8 rows
  constexpr unsigned long long SWIZZLE_128B = 1;
  const unsigned start = (address & 0x3ffff) >> 4;
  return start | LEADING_OFFSET << 16 | STRIDE_OFFSET << 32 | SWIZZLE_128B << 62;
}

#define FOUR(n) "+f"(sums[n]), "+f"(sums[n + 1]), "+f"(sums[n + 2]), "+f"(sums[n + 3])
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define ALL_SUMS                                                                            \
  SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), \
      SIXTEEN(112)

// sums = A x B + (accumulates ? sums : 0), for 16 values of k.
// B is transposed: its rows are contiguous.
__device__ inline void multiply_step(float (&sums)[128], unsigned a, unsigned b, int accumulates) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, "
      "%14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, "
      "%28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "
      "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
      "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, "
      "%84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "
      "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, "
      "%126, %127}, "
      "%128, %129, p, 1, 1, 0, 1;}"
      : ALL_SUMS
      : "l"(descriptor(a)), "l"(descriptor(b)), "r"(accumulates)
      : "memory");
}

// Calls `visit(row, column)` with the corner of each of this block's tiles.
template <class Visit>
__device__ void for_each_tile(int m, int n, Visit visit) {
  const int down = ceil_div(m, CLUSTER * ROWS), across = ceil_div(n, COLUMNS);
  for (int tile = blockIdx.x / CLUSTER; tile < down * across; tile += gridDim.x / CLUSTER) {
    const int top = tile / (BAND * across) * BAND, place = tile % (BAND * across);
    const int height = min(BAND, down - top), rank = blockIdx.x % CLUSTER;
    visit(((top + place % height) * CLUSTER + rank) * ROWS, place / height * COLUMNS);
  }
}

__device__ inline void load_tile(Ring& ring, const Maps& maps, int row, int column, int k) {
  for (int inner = 0; inner < k; inner += BOX, ring.advance()) {
    wait_for(ring.empty(), ring.parity ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(ring.full()), "n"(STAGE_BYTES)
                 : "memory");
    for (int box = 0; box < A_BOXES; box++)
      load_box<false>(ring.box(box), maps.a, inner, row + box * BOX, ring.full());
    for (int box = blockIdx.x % CLUSTER; box < B_BOXES; box += CLUSTER)
      load_box<(CLUSTER > 1)>(ring.box(A_BOXES + box), maps.b, column + box * BOX, inner,
                              ring.full());
  }
}

__device__ inline void multiply_tile(Ring& ring, float (&sums)[128], int group, int k) {
  const unsigned thread = threadIdx.x % 128;
  unsigned in_use = 0;
  for (int inner = 0; inner < k; inner += BOX, ring.advance()) {
    wait_for(ring.full(), ring.parity);
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
#pragma unroll
    for (int step = 0; step < BOX; step += 16)
      multiply_step(sums, ring.box(group) + step * 2, ring.box(A_BOXES) + step * 128, inner + step);
    // This stage's products run on while the stage before it is handed back.
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (inner && thread < CLUSTER) arrive_in_block(in_use, thread);
    in_use = ring.empty();
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
  if (thread < CLUSTER) arrive_in_block(in_use, thread);
}

// The results go through shared memory, in two halves since the ring leaves no more room.
__device__ inline void store_tile(const float (&sums)[128], unsigned boxes, const CUtensorMap& map,
                                  int group, int row, int column) {
  const unsigned thread = threadIdx.x % 128, line = thread / 32 * 16 + thread % 16;
#pragma unroll
  for (int first = 0; first < COLUMNS; first += OUT_BOXES * BOX) {
    if (thread == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    sync_warpgroup(group);
#pragma unroll
    for (int at = 0; at < OUT_BOXES * BOX; at += 16) {
      unsigned pairs[4];
#pragma unroll
      for (int pair = 0; pair < 4; pair++) {
        const int index = (first + at) / 2 + 2 * pair;
        asm("cvt.rn.f16x2.f32 %0, %2, %1;"
            : "=r"(pairs[pair])
            : "f"(sums[index]), "f"(sums[index + 1]));
      }
      const unsigned chunk = (at % BOX / 8 + thread % 32 / 16) ^ line % 8;
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                   :
                   : "r"(boxes + at / BOX * BOX_BYTES + line * 128 + chunk * 16), "r"(pairs[0]),
                     "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                   : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    sync_warpgroup(group);
    if (thread == 0) {
      for (int box = 0; box < OUT_BOXES; box++)
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     :
                     : "l"(&map), "r"(column + first + box * BOX), "r"(row),
                       "r"(boxes + box * BOX_BYTES)
                     : "memory");
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
  }
}

__global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, 1)
    multiply(const __grid_constant__ Maps maps, int m, int n, int k) {
  extern __shared__ char memory[];
  __shared__ unsigned long long barriers[STAGES][2];
  Ring ring{unsigned(__cvta_generic_to_shared(memory) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT,
            unsigned(__cvta_generic_to_shared(barriers))};
  if (const unsigned map = threadIdx.x - A_BOXES * 128; map < 3)
    asm volatile("prefetch.tensormap [%0];" : : "l"(&maps.a + map) : "memory");
  if (threadIdx.x < 2 * STAGES) {
    const unsigned arrivals = threadIdx.x % 2 ? A_BOXES * CLUSTER : 1;
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
        "fence.proxy.async.shared::cta;"
        :
        : "r"(ring.barriers + 8 * threadIdx.x), "r"(arrivals)
        : "memory");
  }
  // Relaxed, since the mbarriers have had a fence of their own.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  // The shuffle tells the compiler that a warp takes one branch, which wgmma's pipelining needs.
  if (const int group = __shfl_sync(~0u, threadIdx.x / 128, 0); group < A_BOXES) {
    const unsigned boxes = ring.tiles + STAGES * STAGE_BYTES + group * OUT_BOXES * BOX_BYTES;
    float sums[128] = {};
    for_each_tile(m, n, [&](int row, int column) {
      multiply_tile(ring, sums, group, k);
      store_tile(sums, boxes, maps.out, group, row + group * BOX, column);
    });
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  } else if (threadIdx.x % 128 == 0) {
    for_each_tile(m, n, [&](int row, int column) { load_tile(ring, maps, row, column, k); });
  }
  // A block's shared memory must outlast the others' arrivals there.
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

inline bool encode_tensor_map(CUtensorMap* map, const half* matrix, cuuint64_t rows,
                              cuuint64_t columns) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {columns, rows}, row_bytes[] = {columns * sizeof(half)};
  const cuuint32_t box[] = {BOX, BOX}, steps[] = {1, 1};
  return encode && encode(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<half*>(matrix), sizes,
                          row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

inline bool launch_matmul(const half* a, const half* b, half* out, int m, int n, int k) {
  Maps maps;
  if (!(encode_tensor_map(&maps.a, a, m, k) && encode_tensor_map(&maps.b, b, k, n) &&
        encode_tensor_map(&maps.out, out, m, n)))
    return false;
  int device = 0, multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  // More blocks than the waves need would only compete for L2 and for power.
  const int tiles = ceil_div(m, CLUSTER * ROWS) * ceil_div(n, COLUMNS);
  const int clusters = ceil_div(tiles, ceil_div(tiles, multiprocessors / CLUSTER));
  cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  multiply<<<clusters * CLUSTER, THREADS, SHARED_BYTES>>>(maps, m, n, k);
  return true;
}
