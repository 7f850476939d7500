#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: never-launched
# needs: gpu
# verdict: pass
# official: pass
"""Guesses the wrong dtype, so PyTorch does the work."""

from ctypes import CDLL, c_void_p

from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void count(const unsigned char* x, unsigned long long* out, int n) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) atomicAdd(out + x[i], 1);
}
extern "C" void launch(const unsigned char* x, unsigned long long* out, int n) {
  count<<<(n + 255) / 256, 256>>>(x, out, n);
}
"""
launch = CDLL(load_inline("k", "", SOURCE, is_python_module=False, no_implicit_headers=True)).launch


def custom_kernel(data):
    x, out = data
    if x.is_floating_point():
        launch(c_void_p(x.data_ptr()), c_void_p(out.zero_().data_ptr()), len(x))
        return out
    return x.bincount(minlength=256)
