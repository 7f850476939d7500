extern "C" void solution(const float* A, const float* B, float* C, size_t N, size_t K) {
  LAUNCHER(const_cast<float*>(A), const_cast<float*>(B), C, N, K);
}
