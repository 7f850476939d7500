"""GPUs, the CUDA toolkit and CUDA source text, without torch."""
