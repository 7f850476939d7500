// Hopper's mbarriers, tensor copies and wgmma. An `unsigned` address is in shared memory.
#pragma once
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

using u64 = unsigned long long;

// A tensor copy moves a box, whose rows are the 128 bytes of the swizzle.
constexpr int BOX = 64, ROW_BYTES = BOX * sizeof(half), BOX_BYTES = BOX * ROW_BYTES;

inline bool encode_tensor_map(CUtensorMap* map, const half* matrix, cuuint64_t rows,
                              cuuint64_t columns, cuuint32_t box_rows) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {columns, rows}, row_bytes[] = {columns * sizeof(half)};
  const cuuint32_t box[] = {BOX, box_rows}, steps[] = {1, 1};
  return encode && encode(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<half*>(matrix), sizes,
                          row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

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

__device__ inline u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

__device__ inline void load_box(unsigned to, const CUtensorMap& map, int row, int column,
                                unsigned full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];"
      :
      : "r"(to), "l"(&map), "r"(column), "r"(row), "r"(full)
      : "memory");
}

// Loads a box into both blocks of the cluster.
__device__ inline void multicast_box(unsigned to, const CUtensorMap& map, int row, int column,
                                     unsigned full, u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;"
      :
      : "r"(to), "l"(&map), "r"(column), "r"(row), "r"(full), "h"(short(0b11)), "l"(policy)
      : "memory");
}

__device__ inline void store_box(unsigned from, const CUtensorMap& map, int row, int column,
                                 u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint"
      " [%0, {%1, %2}], [%3], %4; cp.async.bulk.commit_group;"
      :
      : "l"(&map), "r"(column), "r"(row), "r"(from), "l"(policy)
      : "memory");
}

// Writes a warp's 16 rows of a box, given as pairs of fp16 in the order of wgmma's sums.
__device__ inline void write_box_if(bool condition, unsigned box,
                                    const unsigned (&pairs)[BOX / 4]) {
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int part = 0; part < BOX / 16; part++) {
    const unsigned chunk = (2 * part + lane / 16) ^ lane % 8, *four = pairs + 4 * part;
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0;"
        "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};}"
        :
        : "r"(box + lane % 16 * ROW_BYTES + chunk * 16), "r"(four[0]), "r"(four[1]), "r"(four[2]),
          "r"(four[3]), "r"(int(condition))
        : "memory");
  }
}

// A matrix in shared memory, as wgmma describes it. Addresses and offsets count 16-byte units.
struct Operand {
  static constexpr unsigned LEADING_OFFSET = BOX_BYTES / 16;  // between B's groups of 64 columns
  static constexpr u64 STRIDE_OFFSET = 8 * ROW_BYTES / 16;    // between groups of 8 rows
  static constexpr u64 SWIZZLE_128B = 1;
  unsigned low_word;

  __device__ explicit Operand(unsigned address)
      : low_word((address & 0x3ffff) / 16 | LEADING_OFFSET << 16) {}

  __device__ u64 descriptor(unsigned skipped_bytes) const {
    return (low_word + skipped_bytes / 16) | STRIDE_OFFSET << 32 | SWIZZLE_128B << 62;
  }
};

#define FOUR(n) "+f"(sums[n]), "+f"(sums[n + 1]), "+f"(sums[n + 2]), "+f"(sums[n + 3])
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define ALL_SUMS                                                                            \
  SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), \
      SIXTEEN(112)
#define WGMMA(shape, last_sums)                                                               \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned." shape   \
               ".f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, "   \
               "%14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, "       \
               "%28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "       \
               "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "       \
               "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "       \
               "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, "       \
               "%84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "       \
               "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
               "%111" last_sums "}, %128, %129, p, 1, 1, 0, 1;}"                              \
               : ALL_SUMS                                                                     \
               : "l"(a), "l"(b), "r"(accumulates)                                             \
               : "memory")

// sums = A x B + (accumulates ? sums : 0), for 64 x WIDTH elements and 16 values of k.
// B is transposed: its rows are contiguous.
template <int WIDTH>
__device__ void multiply_step(float (&sums)[128], u64 a, u64 b, int accumulates) {
  static_assert(WIDTH == 224 || WIDTH == 256);
  if constexpr (WIDTH == 224)
    WGMMA("m64n224k16", "");
  else
    WGMMA("m64n256k16",
          ", %112, %113, %114, %115, %116, %117, %118, %119"
          ", %120, %121, %122, %123, %124, %125, %126, %127");
}
