// Kernels with one planted bug each. `is_fixed` selects the copy without it.
// A comment names the kernel on the line that must be blamed.
#include <assert.h>
#include <cuda_pipeline.h>

#define KERNEL(name)                                                                      \
  template <bool is_fixed> __device__ void name(const int* x, int* out, int n);           \
  extern "C" __global__ void name##_broken(const int* x, int* out, int n) { name<false>(x, out, n); } \
  extern "C" __global__ void name##_fixed(const int* x, int* out, int n) { name<true>(x, out, n); }   \
  template <bool is_fixed> __device__ void name(const int* x, int* out, int n)
#define T threadIdx.x

KERNEL(reads_past_end) {
  if (T + is_fixed < n) out[T] = x[T + 1];  // reads_past_end
}

KERNEL(reads_before_start) {
  if (T >= is_fixed) out[T] = __ldg(x + int(T) - 1);  // reads_before_start
}

KERNEL(writes_past_end) {
  if (T + is_fixed < n) out[T + 1] = 1;  // writes_past_end
}

KERNEL(overruns_into_next_array) {
  __shared__ int first[128], second[128];
  second[T] = 2;
  first[T + !is_fixed] = 1;  // overruns_into_next_array
  __syncthreads();
  out[T] = first[1 + T / 2] + second[127 - T];
}

KERNEL(overruns_dynamic) {
  extern __shared__ int dynamic[];
  dynamic[T * (is_fixed ? 1 : 2)] = 1;  // overruns_dynamic
}

KERNEL(overruns_local) {
  int own[8];
  for (int i = 0; i < 8; i++) own[i] = x[i];
  out[T] = own[x[T] % (is_fixed ? 8 : 64)];  // overruns_local
}

KERNEL(misaligned_vector) {
  reinterpret_cast<int4*>(out + (is_fixed ? 4 : n / 64))[0] = int4{};  // misaligned_vector
}

KERNEL(reads_before_barrier) {
  __shared__ int tile[128];
  tile[T] = x[T];
  if (is_fixed) __syncthreads();
  out[T] = tile[(T + 96) % 128];  // reads_before_barrier
}

KERNEL(overwrites_before_barrier) {
  __shared__ int tile[128];
  int sum = 0;
#pragma unroll 1
  for (int step = 0; step < n / 32; step++) {
    tile[T] = x[T] + step;  // overwrites_before_barrier
    __syncthreads();
    sum += tile[127 - T];  // overwrites_before_barrier
    if (is_fixed) __syncthreads();
  }
  out[T] = sum;
}

// compute-sanitizer passes this one.
KERNEL(counts_before_clearing) {
  __shared__ int bins[128];
  bins[T] = 0;  // counts_before_clearing
  if (is_fixed) __syncthreads();
  atomicAdd(&bins[x[T] * 7 % 128], 1);  // counts_before_clearing
  __syncthreads();
  out[T] = bins[T];
}

KERNEL(counts_without_atomics) {
  __shared__ int bins[4];
  if (T < 4) bins[T] = 0;
  __syncthreads();
  if (is_fixed) atomicAdd(&bins[x[T] % 4], 1);
  else bins[x[T] % 4]++;  // counts_without_atomics
  __syncthreads();
  out[T] = bins[T % 4];
}

KERNEL(omits_syncwarp) {
  __shared__ char tile[128];
  tile[T] = x[T];
  if (is_fixed) __syncwarp();
  out[T] = tile[T ^ 1];  // omits_syncwarp
}

KERNEL(omits_copy_wait) {
  __shared__ int tile[128];
  __pipeline_memcpy_async(tile + T, x + T, 4);
  __pipeline_commit();
  if (is_fixed) __pipeline_wait_prior(0);
  __syncthreads();
  out[T] = tile[127 - T];  // omits_copy_wait
}

KERNEL(omits_mbarrier_wait) {
  __shared__ alignas(16) int tile[128];
  __shared__ unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived), to = __cvta_generic_to_shared(tile);
  if (T == 0)
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], 512, [%0];"
        ::"r"(barrier), "r"(to), "l"(x) : "memory");
  __syncthreads();
  if (is_fixed)
    asm volatile("{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared.b64 done, [%0], 0;"
                 "@!done bra WAIT; }" ::"r"(barrier) : "memory");
  out[T] = tile[T];  // omits_mbarrier_wait
}

KERNEL(goes_past_barrier) {
  __shared__ int tile[128];
  tile[T] = x[T];
  if (is_fixed || T < n / 2) __syncthreads();  // goes_past_barrier
  out[T] = tile[127 - T];
}

KERNEL(meets_at_two_barriers) {
  __shared__ int tile[128];
  for (int i = T; i < (is_fixed ? 256 : n + 40); i += 128) {
    tile[T] = i;
    __syncthreads();  // meets_at_two_barriers
  }
  __syncthreads();  // meets_at_two_barriers
  out[T] = tile[T];
}

KERNEL(shuffles_in_a_branch) {
  int value = x[T];
  if (T % 32 < 16) value += __shfl_xor_sync(is_fixed ? 0xffff : ~0u, value, 1);  // shuffles_in_a_branch
  __syncthreads();
  out[T] = value;
}

KERNEL(goes_past_shuffle) {
  int value = x[T];
  if (is_fixed || T < n - 8) value += __shfl_down_sync(~0u, value, 1);  // goes_past_shuffle
  out[T] = value;
}

KERNEL(is_not_in_the_mask) {
  out[T] = __shfl_sync(is_fixed ? ~0u : 0xffff, x[T], 0);  // is_not_in_the_mask
}

KERNEL(waits_for_nobody) {
  volatile int* flag = out;
  if (T == 127 && is_fixed) *flag = 1;
  while (*flag == 0) {}  // waits_for_nobody
}

KERNEL(counts_too_many_threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(is_fixed ? n : n + 32));  // counts_too_many_threads
}

KERNEL(never_advances) {
  volatile int sink;
#pragma unroll 1
  for (int i = T; i < n; i += is_fixed ? n : x[0]) sink = i;  // never_advances
}

KERNEL(fails_assertion) {
  assert(is_fixed || x[T] < 100);  // fails_assertion
}

KERNEL(reads_unwritten) {
  __shared__ int tile[128];
  if (is_fixed || T < 100) tile[T] = x[T];
  __syncthreads();
  out[T] = tile[127 - T];  // reads_unwritten
}

KERNEL(shuffles_from_exited) {
  if (!is_fixed && T >= 120) return;
  out[T] = __shfl_down_sync(~0u, x[T], 4);  // shuffles_from_exited
}
