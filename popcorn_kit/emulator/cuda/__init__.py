"""The CUDA runtime, as an extension's host code sees it on the emulated GPU."""
