"""Does mending the line that `pk profile` names make a kernel faster? This needs a GPU.

    python -m benchmarks.slow_lines

Each kernel solves vectorsum_v2 and has one slow line. It is profiled before and after the remedy.
"""

from pathlib import Path

from benchmarks.commands import pk, workspace

FRAME = """#include <cuda_runtime.h>
constexpr int THREADS = 256, ITEMS = 32, TILE = THREADS * ITEMS;
__device__ double whole;

__device__ void add_warp(double* to, float sum) {
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(to, sum);
}

__global__ void add_up(const float* x, int size) {
  const int t = threadIdx.x, start = blockIdx.x * TILE;
  float sum = 0;
BODY
}

__global__ void finish(float* out) { *out = whole, whole = 0; }

extern "C" const char* launch(const float* x, float* out, size_t size) {
  add_up<<<(size + TILE - 1) / TILE, THREADS>>>(x, size);
  finish<<<1, 1>>>(out);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
"""
STRIDED = """
  for (int k = 0; k < ITEMS; k++)
    if (const int at = start + t * ITEMS + k; at < size) sum += x[at];
  add_warp(&whole, sum);"""
TILED = """
  __shared__ volatile float tile[THREADS][ITEMS];
  for (int k = 0; k < ITEMS; k++) {
    const int at = k * THREADS + t;
    tile[at / ITEMS][at % ITEMS] = start + at < size ? x[start + at] : 0;
  }
  __syncthreads();
  for (int k = 0; k < ITEMS; k++) sum += tile[t][k];
  add_warp(&whole, sum);"""
CONTENDED = """
  for (int k = 0; k < ITEMS; k++)
    if (const int at = start + k * THREADS + t; at < size) sum += x[at];
  atomicAdd(&whole, sum);"""
# A kernel's body, the slow text in it, and the remedy.
KERNELS = {
    "strided loads": (STRIDED, "t * ITEMS + k", "k * THREADS + t"),
    "an unpadded tile": (TILED, "[THREADS][ITEMS]", "[THREADS][ITEMS + 1]"),
    "atomics at one address": (CONTENDED, "atomicAdd(", "add_warp("),
}


def profile(body: str) -> str:
    Path("k.cu").write_text(FRAME.replace("BODY", body))
    found = pk("profile", "k.py", "--no-ncu")
    (timed,) = found["results"][0]["benchmarks"]
    return f"{timed['median_us']:.1f} µs. {found['conclusion']}"


def main() -> None:
    with workspace():
        pk("new", "vectorsum_v2", "--lang", "cuda", "-o", "k.py")
        for name, (body, slow, remedy) in KERNELS.items():
            print(f"{name}\n  before: {profile(body)}", flush=True)
            print(f"  after: {profile(body.replace(slow, remedy))}", flush=True)


if __name__ == "__main__":
    main()
