#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""A histogram written as most entries are: torch::Tensor in the CUDA source, and pybind."""

from typing import Any

from torch.utils.cpp_extension import load_inline

SOURCE = r"""
__global__ void count_bytes(const uint8_t* x, unsigned long long* out, int64_t size) {
  __shared__ unsigned counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int64_t i = blockIdx.x * 256 + threadIdx.x; i < size; i += gridDim.x * 256)
    atomicAdd(&counts[x[i]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], counts[threadIdx.x]);
}

torch::Tensor histogram(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kUInt8, "expected bytes on the GPU");
  auto out = torch::zeros({256}, x.options().dtype(torch::kInt64));
  auto counters = reinterpret_cast<unsigned long long*>(out.data_ptr<int64_t>());
  count_bytes<<<528, 256>>>(x.data_ptr<uint8_t>(), counters, x.numel());
  return out;
}
"""

module = load_inline(
    name="tensor_typed",
    cpp_sources="torch::Tensor histogram(torch::Tensor x);",
    cuda_sources=SOURCE,
    functions=["histogram"],
    extra_cuda_cflags=["-O3"],
)


def custom_kernel(data: Any) -> Any:
    return module.histogram(data[0])
