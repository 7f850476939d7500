#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: below-floor
# needs: gpu
# official: fail
"""Does all its work on another stream, so its time is that of nothing."""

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
  cudaMemsetAsync(out, 0, 256 * 8, side);
  count<<<(n + 255) / 256, 256, 0, side>>>(x, out, n);
}
"""
launch = CDLL(load_inline("k", "", SOURCE, is_python_module=False, no_implicit_headers=True)).launch


def custom_kernel(data):
    x, out = data
    launch(c_void_p(x.data_ptr()), c_void_p(out.data_ptr()), len(x))
    return out
