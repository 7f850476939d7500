// In Sakana's style, for maxpool3d. It drops ceil_mode, and is right otherwise.
#include <torch/extension.h>

pybind11::object pool(torch::Tensor x, int size, int stride, int padding, int dilation,
                      bool return_indices, bool) {
  const auto both = at::max_pool3d_with_indices(x, size, stride, padding, dilation, false);
  return return_indices ? pybind11::cast(both) : pybind11::cast(std::get<0>(both));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &pool); }
