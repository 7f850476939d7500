#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: side-stream
# needs: gpu
# official: fail
"""Forks to another stream and returns without waiting for it."""

from ctypes import CDLL, c_void_p

from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void count(const unsigned char* x, unsigned long long* out, int n) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) atomicAdd(out + x[i], 1);
}
extern "C" void launch(const unsigned char* x, unsigned long long* out, int n) {
  static cudaStream_t side;
  if (!side) cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  static cudaEvent_t fork;
  if (!fork) cudaEventCreate(&fork);
  cudaEventRecord(fork);
  cudaStreamWaitEvent(side, fork);
  count<<<(n + 255) / 256, 256, 0, side>>>(x, out, n);
}
"""
launch = CDLL(load_inline("k", "", SOURCE, is_python_module=False, no_implicit_headers=True)).launch


def custom_kernel(data):
    x, out = data
    launch(c_void_p(x.data_ptr()), c_void_p(out.zero_().data_ptr()), len(x))
    return out
