// CUB's way of doing the boards' jobs.
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_transform.cuh>

// 32-bit counters, which spares CUB the widening that the board asks for.
extern "C" int cub_histogram(const unsigned char* x, unsigned* out, int size, void* scratch,
                             size_t scratch_bytes) {
  return cub::DeviceHistogram::HistogramEven(scratch, scratch_bytes, x, out, 257, 0, 256, size);
}

struct Rgb {
  float r, g, b;
};
struct Gray {
  __device__ float operator()(Rgb p) const { return 0.2989f * p.r + 0.587f * p.g + 0.114f * p.b; }
};

extern "C" int cub_grayscale(const Rgb* x, float* out, long pixels) {
  return cub::DeviceTransform::Transform(x, out, pixels, Gray{});
}

extern "C" int cub_sum(const float* x, float* out, int size, void* scratch, size_t scratch_bytes) {
  return cub::DeviceReduce::Sum(scratch, scratch_bytes, x, out, size);
}

extern "C" int cub_scan(const float* x, float* out, int size, void* scratch, size_t scratch_bytes) {
  return cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, x, out, size);
}

extern "C" int cub_sort(const float* x, float* out, int size, void* scratch, size_t scratch_bytes) {
  return cub::DeviceRadixSort::SortKeys(scratch, scratch_bytes, x, out, size);
}
