"""Files, paths, processes and the CUDA toolchain. Nothing here knows what a submission is."""
