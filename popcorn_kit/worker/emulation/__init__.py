"""Making torch, Triton and extensions see a CUDA device on a machine that has none."""

from popcorn_kit.emulator.gpu import Gpu

GPU = Gpu()
