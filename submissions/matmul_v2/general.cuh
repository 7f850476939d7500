// The product on any GPU from the A100 on: asynchronous copies fill two stages for wmma.
#pragma once
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>

using namespace nvcuda::wmma;

// Eight warps each make 64 x 32 elements of a square tile. The padding avoids bank conflicts.
constexpr int SIDE = 128, DEPTH = 32, PADDING = 8, GENERAL_THREADS = 256;

__host__ __device__ inline unsigned tile_count(unsigned length) {
  return (length + SIDE - 1) / SIDE;
}

template <int HEIGHT, int WIDTH>
__device__ void load_tile(half (&tile)[HEIGHT][WIDTH + PADDING], const half* matrix, int top,
                          int left, int rows, int columns) {
#pragma unroll
  for (int pass = 0; pass < HEIGHT * WIDTH; pass += GENERAL_THREADS * 8) {
    const unsigned at = pass + threadIdx.x * 8;
    const int row = at / WIDTH, column = at % WIDTH;
    if (top + row < rows && left + column < columns)
      __pipeline_memcpy_async(&tile[row][column],
                              matrix + size_t(top + row) * columns + left + column, 16);
    else
      *reinterpret_cast<uint4*>(&tile[row][column]) = {};
  }
}

__global__ void __launch_bounds__(GENERAL_THREADS)
    multiply_generic(const half* a, const half* b, half* out, int m, int n, int k) {
  __shared__ __align__(32) half a_tiles[2][SIDE][DEPTH + PADDING];
  __shared__ __align__(32) half b_tiles[2][DEPTH][SIDE + PADDING];
  __shared__ __align__(32) float results[GENERAL_THREADS / 32][16 * 16];
  const int top = blockIdx.x % tile_count(m) * SIDE, left = blockIdx.x / tile_count(m) * SIDE;
  const int warp = threadIdx.x / 32;
  const int row = warp / 4 * 64, column = warp % 4 * 32;
  const auto fetch_stage = [&](int inner) {
    load_tile<SIDE, DEPTH>(a_tiles[inner / DEPTH % 2], a, top, inner, m, k);
    load_tile<DEPTH, SIDE>(b_tiles[inner / DEPTH % 2], b, inner, left, k, n);
    __pipeline_commit();
  };
  fragment<accumulator, 16, 16, 16, float> sums[8];
#pragma unroll
  for (auto& sum : sums) fill_fragment(sum, 0);
  fetch_stage(0);
  for (int inner = 0; inner < k; inner += DEPTH) {
    const int stage = inner / DEPTH % 2;
    __pipeline_wait_prior(0);
    __syncthreads();
    if (inner + DEPTH < k) fetch_stage(inner + DEPTH);
#pragma unroll
    for (int step = 0; step < DEPTH; step += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> from_a;
      fragment<matrix_b, 16, 16, 16, half, row_major> from_b[2];
#pragma unroll
      for (int j = 0; j < 2; j++)
        load_matrix_sync(from_b[j], &b_tiles[stage][step][column + 16 * j], SIDE + PADDING);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        load_matrix_sync(from_a, &a_tiles[stage][row + 16 * i][step], DEPTH + PADDING);
#pragma unroll
        for (int j = 0; j < 2; j++) mma_sync(sums[2 * i + j], from_a, from_b[j], sums[2 * i + j]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < 8; index++) {
    const int i = top + row + index / 2 * 16, j = left + column + index % 2 * 16;
    if (i >= m || j >= n) continue;
    store_matrix_sync(results[warp], sums[index], 16, mem_row_major);
    __syncwarp();
    for (int at = threadIdx.x % 32 * 2; at < 16 * 16; at += 64)
      *reinterpret_cast<half2*>(out + size_t(i + at / 16) * n + j + at % 16) =
          __floats2half2_rn(results[warp][at], results[warp][at + 1]);
    __syncwarp();
  }
}

inline bool launch_matmul(const half* a, const half* b, half* out, int m, int n, int k) {
  multiply_generic<<<tile_count(m) * tile_count(n), GENERAL_THREADS>>>(a, b, out, m, n, k);
  return true;
}
