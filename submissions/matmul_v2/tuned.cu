// The board demands cuBLAS's bits. So both kernels keep one fp32 sum for an element on the tensor
// cores, and go through k in order.
#ifdef HOPPER
#include "hopper.cuh"
#else
#include "general.cuh"
#endif

// Returns null, or the text of the error. All sizes are multiples of 16.
extern "C" const char* launch(const half* a, const half* b, half* out, int m, int n, int k) {
  if (!launch_matmul(a, b, out, m, n, k)) return "the driver cannot make a tensor map";
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
