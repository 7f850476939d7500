// The launches of streams.py.
#include <cuda_runtime.h>
#define T threadIdx.x

__global__ void fill(float* x) {
  x[T] = T;  // non_blocking, kernels_overlap, reads_before_wait, triggers_before_wait
}

__global__ void copy(const float* x, float* out) {
  out[T] = x[T];  // non_blocking, kernels_overlap
}

// Only one thread waits, and a barrier holds up the others.
__global__ void copy_early(const float* x, float* out, bool waits) {
  if (waits && T == 0) cudaGridDependencySynchronize();
  __syncthreads();
  out[T] = x[T];  // reads_before_wait, triggers_before_wait
}

__global__ void pass_on(bool waits_first) {
  if (waits_first) cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
}

__global__ void discard(float* x) {
  x[min(T, 32)] = T;  // reads_spare_place
}

template <class... Parameters, class... Arguments>
void launch_early(void (*kernel)(Parameters...), Arguments... arguments) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 64, 0, 0, &early, 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

extern "C" void non_blocking(int fixed, float* x, float* out) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, fixed ? cudaStreamDefault : cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  fill<<<1, 64>>>(x);
  copy<<<1, 64, 0, stream>>>(x, out);
}

extern "C" void kernels_overlap(int fixed, float* x, float* out) {
  cudaStream_t first, second;
  cudaEvent_t event;
  cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&event);
  fill<<<1, 32, 0, first>>>(x);
  cudaEventRecord(event, first);
  copy<<<1, 32, 0, second>>>(x + 32, out);
  if (fixed) cudaStreamWaitEvent(second, event);
  copy<<<1, 32, 0, second>>>(x + 31, out);
}

extern "C" void reads_before_wait(int fixed, float* x, float* out) {
  fill<<<1, 64>>>(x);
  launch_early(copy_early, x, out, fixed);
}

extern "C" void triggers_before_wait(int fixed, float* x, float* out) {
  fill<<<1, 64>>>(x);
  launch_early(pass_on, fixed);
  launch_early(copy_early, x, out, false);
}

extern "C" void reads_spare_place(int, float* x) { discard<<<1, 64>>>(x); }
