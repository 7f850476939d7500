// What the scan's warps use to add, to copy, and to signal each other.
#pragma once
#include <cuda_runtime.h>

constexpr unsigned ALL_LANES = ~0u;

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

__device__ inline float warp_inclusive_scan(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float before = __shfl_up_sync(ALL_LANES, value, distance);
    if (threadIdx.x % 32 >= distance) value += before;
  }
  return value;
}

// A float that one block sends to another. The value is its own flag, so it needs no fence.
struct Mailbox {
  static constexpr unsigned EMPTY = ~0u;  // a NaN, which is sent as the NaN below it
  unsigned bits;

  __device__ void send(float value) {
    const unsigned sent = min(__float_as_uint(value), EMPTY - 1);
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(&bits), "r"(sent) : "memory");
  }

  __device__ unsigned peek() const {
    unsigned seen;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(&bits) : "memory");
    return seen;
  }

  __device__ float receive() const {
    unsigned seen;
    do seen = peek();
    while (seen == EMPTY);
    return __uint_as_float(seen);
  }
};

__device__ inline unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

#if __CUDA_ARCH__ >= 900
#define MBARRIER_WAIT "mbarrier.try_wait"
#else
#define MBARRIER_WAIT "mbarrier.test_wait"
#endif

// An mbarrier, in shared memory.
struct Barrier {
  unsigned long long state;

  __device__ unsigned address() const { return shared_address(&state); }

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" : : "r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}"
                 :
                 : "r"(address())
                 : "memory");
  }

  // Waits for the end of a phase. They count from 0, and phase -1 has ended at the start.
  __device__ void wait_for(int phase) const {
    unsigned is_done;
    do
      asm volatile("{.reg .pred p; " MBARRIER_WAIT
                   ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(is_done)
                   : "r"(address()), "r"(phase & 1)
                   : "memory");
    while (!is_done);
  }
};

// One warp starts to copy `count` floats, padded with zeros to SIZE. Their end is an arrival.
template <int SIZE>
__device__ void copy_async(float4* to, const float* from, int count, Barrier& full) {
  const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 900
  if (count == SIZE) {
    if (lane == 0)
      asm volatile(
          "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
          :
          : "r"(shared_address(to)), "l"(from), "n"(SIZE * 4), "r"(full.address())
          : "memory");
    return;
  }
#endif
  for (int at = lane * 4; at < SIZE; at += 32 * 4) {
    const int bytes = min(max(count - at, 0), 4) * 4;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to + at / 4)), "l"(from + (bytes ? at : 0)), "r"(bytes)
                 : "memory");
  }
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" : : "r"(full.address()) : "memory");
  __syncwarp();
  if (lane == 0) full.arrive();
}

// One warp starts to bring SIZE floats into L2.
template <int SIZE>
__device__ void prefetch(const float* from) {
  const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 900
  if (lane == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(from), "n"(SIZE * 4));
#else
  for (int at = lane * 32; at < SIZE; at += 32 * 32)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(from + at));
#endif
}
