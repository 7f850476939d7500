// In Sakana's style, for linear_relu.py: the input, then the weights, then the settings.
#include <torch/extension.h>

torch::Tensor layer(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int, double factor) {
  return at::linear(x, weight, bias).relu() * factor;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &layer); }
