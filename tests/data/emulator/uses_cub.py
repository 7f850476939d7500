#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Sorts with CUB, whose blocks look back at each other, and then finds where each value ends."""

import ctypes

from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cub/device/device_radix_sort.cuh>

__global__ void count(const unsigned char* sorted, long* out, int size) {
  const auto start = [&](int value) {
    int low = 0, high = size;
    while (low < high)
      if (sorted[(low + high) / 2] < value) low = (low + high) / 2 + 1;
      else high = (low + high) / 2;
    return low;
  };
  out[threadIdx.x] = start(threadIdx.x + 1) - start(threadIdx.x);
}

extern "C" void launch(const unsigned char* x, long* out, int size) {
  unsigned char *sorted, *scratch;
  size_t bytes = 0;
  cudaMalloc(&sorted, size);
  cub::DeviceRadixSort::SortKeys(nullptr, bytes, x, sorted, size);
  cudaMalloc(&scratch, bytes);
  cub::DeviceRadixSort::SortKeys(scratch, bytes, x, sorted, size);
  count<<<1, 256>>>(sorted, out, size);
  cudaFree(sorted), cudaFree(scratch);
}
"""
library = ctypes.CDLL(
    load_inline("sorting", "", SOURCE, no_implicit_headers=True, is_python_module=False)
)


def custom_kernel(data):
    x, out = data
    library.launch(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(out.data_ptr()), len(x))
    return out
