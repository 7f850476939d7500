// Right kernels that look suspicious. None may raise a finding.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <stdio.h>

namespace cg = cooperative_groups;
#define KERNEL(name) extern "C" __global__ void name(const int* x, int* out, int n)
#define T threadIdx.x

KERNEL(exits_before_barrier) {
  __shared__ int tile[128];
  if (T >= 100) return;
  tile[T] = x[T];
  __syncthreads();
  out[T] = tile[99 - T];
}

KERNEL(all_set_a_flag) {
  __shared__ int flag;
  flag = 0;
  __syncthreads();
  if (x[T] > 50) flag = 1;
  __syncthreads();
  out[T] = flag;
}

KERNEL(writes_to_a_dummy_slot) {
  __shared__ int tile[65];
  tile[T < 64 ? T : 64] = x[T];
  __syncthreads();
  out[T] = tile[T % 64];
}

KERNEL(reduces_through_volatile) {
  __shared__ int tile[128];
  tile[T] = x[T];
  __syncthreads();
  if (T < 64) tile[T] += tile[T + 64];
  __syncthreads();
  volatile int* v = tile;
  if (T < 32)
    for (int step = 32; step; step /= 2) v[T] += v[T + step];
  if (T == 0) out[0] = tile[0];
}

KERNEL(swaps_in_a_loop) {
  __shared__ int largest;
  if (T == 0) largest = 0;
  __syncthreads();
  int old = largest, assumed;
  do old = atomicCAS(&largest, assumed = old, max(old, x[T]));
  while (old != assumed);
  __syncthreads();
  out[T] = largest;
}

KERNEL(takes_a_lock) {
  __shared__ int lock, total;
  if (T == 0) lock = total = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  total += x[T];
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  out[T] = total;
}

KERNEL(hands_over_by_named_barrier) {
  __shared__ int tile[64];
  if (T < 64) {
    asm volatile("bar.sync 1, 128;" ::: "memory");
    out[T] = tile[63 - T];
  } else {
    tile[T - 64] = x[T];
    asm volatile("bar.arrive 1, 128;" ::: "memory");
  }
}

KERNEL(syncs_in_both_branches) {
  __shared__ int tile[128];
  if (T % 2) {
    tile[T] = x[T];
    __syncwarp();
    out[T] = tile[T - 1];
  } else {
    tile[T] = -x[T] / 2;
    asm volatile("bar.warp.sync -1;" ::: "memory");
    atomicAdd(out + T, tile[T + 1]);
  }
}

KERNEL(votes_and_matches) {
  const int value = x[T];
  const unsigned odd = __ballot_sync(~0u, value % 2), same = __match_any_sync(~0u, value / 4);
  out[T] = __popc(odd) + 100 * __popc(same) + 1000 * __reduce_max_sync(~0u, value % 32) +
           100000 * __syncthreads_count(value < 7) + 1000000 * __all_sync(~0u, value < 40);
}

KERNEL(scans_in_segments) {
  int value = x[T];
  for (int step = 1; step < 8; step *= 2) {
    const int before = __shfl_up_sync(~0u, value, step, 8);
    if (T % 8 >= step) value += before;
  }
  out[T] = value;
}

KERNEL(meets_after_a_loop) {
  int value = x[T], steps = 0;
  while (value > 1) {
    if (value % 2) {
      value = 3 * value + 1;
      continue;
    }
    value /= 2, steps++;
  }
  out[T] = steps + 1000 * __popc(__activemask());
}

KERNEL(reduces_in_tiles) {
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  out[T] = cg::reduce(tile, x[T], cg::plus<int>());
}

__constant__ int TABLE[4] = {3, 1, 4, 1};
__device__ int offsets[2] = {10, 20};
struct Pair { int low, high; };

__device__ __noinline__ Pair split(int value, const int* table) {
  if (value < 0) return {};
  return {table[value % 4], offsets[value / 64]};
}

KERNEL(calls_a_function) {
  const Pair first = split(x[T], TABLE), second = split(x[T], x);
  out[T] = first.low + first.high + 100 * second.low;
}

KERNEL(uses_library_math) {
  out[T] = lround(1000 * (sin(1e10 * x[T]) + powf(1.01f, x[T]) + erff(x[T] / 64.f)));
}

KERNEL(prints) {
  if (T == 5) printf("%d%% %s %.2f %llx\n", x[T], "of", x[T] / 2.0, 1ull << 40);
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL(recurses) { out[T] = fibonacci(x[T] % n); }

// Blocks that wait for each other.

KERNEL(sums_over_the_grid) {
  if (T == 0) out[blockIdx.x] = x[blockIdx.x];
  cg::this_grid().sync();
  int total = 0;
  for (int i = 0; i < gridDim.x; i++) total += out[i];
  cg::this_grid().sync();
  if (T == 0) out[blockIdx.x] = total;
}

KERNEL(waits_for_all_blocks) {
  if (T == 0) {
    atomicAdd(out, 1);
    while (*(volatile int*)out < gridDim.x) __nanosleep(20);
  }
  __syncthreads();
}

extern "C" __global__ void __cluster_dims__(4) sums_over_a_cluster(const int* x, int* out, int n) {
  __shared__ int total;
  const auto cluster = cg::this_cluster();
  if (T == 0) total = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(&total, 0), x[blockIdx.x * blockDim.x + T]);
  cluster.sync();
  if (T == 0) out[blockIdx.x] = *cluster.map_shared_rank(&total, 0);
  if (n) cluster.sync();
}
