"""Compiling a submission's C++ and CUDA extensions, with a cache and with shortcuts."""
