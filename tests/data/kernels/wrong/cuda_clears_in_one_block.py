#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: race
# needs: gpu
# flags: --sanitize
# official: pass
"""Block 0 clears the output while other blocks add to it, which a GPU usually hides."""

from ctypes import CDLL, c_void_p

from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void count(const unsigned char* x, unsigned long long* out, int n) {
  __shared__ unsigned bins[256];
  if (blockIdx.x == 0) out[threadIdx.x] = 0;
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += 512) atomicAdd(&bins[x[i]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);  // here
}
extern "C" void launch(const unsigned char* x, unsigned long long* out, int n) {
  count<<<2, 256>>>(x, out, n);
}
"""
options = {"no_implicit_headers": True, "is_python_module": False}
library = CDLL(load_inline("clears_in_one_block", "", SOURCE, **options))


def custom_kernel(data):
    x, out = data
    library.launch(c_void_p(x.data_ptr()), c_void_p(out.data_ptr()), len(x))
    return out
