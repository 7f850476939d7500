// A Tensara solution of conv1d.
constexpr int THREADS = 128;  // %CHOICE% THREADS threads 64,128

__global__ void slide(const float* a, const float* b, float* c, long n, long k) {
  const long i = long(blockIdx.x) * THREADS + threadIdx.x, start = i - k / 2;
  if (i >= n) return;
  float sum = 0;
  for (long j = max(0L, -start); j < min(k, n - start); j++) sum += a[start + j] * b[j];
  c[i] = sum;
}

extern "C" void solution(const float* A, const float* B, float* C, size_t N, size_t K) {
  slide<<<(N + THREADS - 1) / THREADS, THREADS, 0, cudaStream_t(0)>>>(A, B, C, N, K);
}
