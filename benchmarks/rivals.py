"""Time each tuned kernel against its rival: one process, cold L2, samples interleaved.

    python -m benchmarks.rivals [--maxpool-rival FORWARD.cu]

The maxpool3d rival is a KernelBench-style .cu file that exports `forward`.
"""

import argparse
import ctypes
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from popcorn_kit.problem import find_problem
from popcorn_kit.specs import format_spec
from popcorn_kit.stats import RANKINGS
from popcorn_kit.toolchain import find_tool
from popcorn_kit.worker.device import timed
from popcorn_kit.worker.nested import Data, clone
from popcorn_kit.worker.oracle import Oracle

HERE = Path(__file__).resolve().parent
SAMPLES = 200
Rival = Callable[[Data], Callable[[], Any]]  # given the input, makes the call to time


def pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def cub_histogram(cub: ctypes.CDLL, data: Data) -> Callable[[], torch.Tensor]:
    x, out, scratch = data[0], data[1].int(), data[0].new_empty(1 << 24)
    arguments = pointer(x), pointer(out), len(x), pointer(scratch), ctypes.c_size_t(len(scratch))
    return lambda: cub.cub_histogram(*arguments) or out


def cub_grayscale(cub: ctypes.CDLL, data: Data) -> Callable[[], torch.Tensor]:
    x, out = data
    return lambda: cub.cub_grayscale(pointer(x), pointer(out), ctypes.c_long(out.numel())) or out


def sakana_forward(module: Any, data: Data) -> Callable[[], torch.Tensor]:
    x, *window, ceil_mode, return_indices, _ = data
    return partial(module.forward, x, *window, return_indices, ceil_mode)


def graphed_fft(data: Data) -> Callable[[], torch.Tensor]:
    """At whichever of four lengths is fastest, since cuFFT's speed is erratic in the length."""
    signal, taps, _ = data
    n, k = len(signal), len(taps)

    def graphed(size: int) -> Callable[[], torch.Tensor]:
        def convolve() -> torch.Tensor:
            spectrum = torch.fft.rfft(signal, size) * torch.fft.rfft(taps.flip(0), size)
            result: torch.Tensor = torch.fft.irfft(spectrum, size)[k // 2 : k // 2 + n]
            return result

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        convolve()  # cuFFT makes its plans outside the capture
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = convolve()
        return replay

    calls = [graphed(odd << ((n + k) // odd).bit_length()) for odd in (1, 3, 5, 9)]
    return min(calls, key=lambda call: statistics.median(timed(call)[1] for _ in range(20)))


def race(name: str, label: str, rival: Rival) -> None:
    problem = find_problem(name)
    for module in ("task", "inputs", "reference"):
        sys.modules.pop(module, None)
    sys.path[:0] = {str(path.parent) for path in problem.files.values()}
    oracle = Oracle()
    tuned = runpy.run_path(str(HERE.parent / "submissions" / name / "tuned.py"))["custom_kernel"]
    medians = []
    for spec in problem.scored:
        # Both get the very same tensors: where they lie moves a time by a tenth of a percent.
        data = oracle.generate(spec)
        calls: dict[str, Callable[[], Any]] = {"tuned": partial(tuned, data), label: rival(data)}
        for who, call in calls.items():
            data[-1].fill_(-1)
            if complaint := oracle.complaint(clone(data), call()):
                sys.exit(f"{name}: {who} is wrong. {complaint}")
        rounds = [[timed(call)[1] for call in calls.values()] for _ in range(SAMPLES)]
        medians.append([statistics.median(side) for side in zip(*rounds, strict=True)])
        if len(problem.scored) > 1:
            print_row(f"{name}, {format_spec(spec)}", label, *medians[-1])
    print_row(name, label, *map(RANKINGS[problem.ranking_by], zip(*medians, strict=True)))


def print_row(name: str, label: str, ours: float, theirs: float) -> None:
    print(f"| {name} | {ours:.2f} | {label} | {theirs:.2f} | {ours / theirs:.4f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maxpool-rival", type=Path, metavar="FORWARD.cu")
    forward = parser.parse_args().maxpool_rival
    nvcc = find_tool("nvcc")
    if not (nvcc and torch.cuda.is_available()):
        sys.exit("This needs a GPU and nvcc.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run([nvcc, *flags, HERE / "rivals.cu", "-o", "rivals.so"], check=True)
        cub = ctypes.CDLL("./rivals.so")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, medians of {SAMPLES} in µs")
    print("| Problem | Tuned | Rival | Its time | Ratio |\n|---|---|---|---|---|")
    race("histogram_v2", "CUB", partial(cub_histogram, cub))
    race("grayscale", "CUB", partial(cub_grayscale, cub))
    race("conv1d", "graphed torch.fft", graphed_fft)
    if forward:
        module = cpp_extension.load("maxpool_rival", [str(forward)], extra_cuda_cflags=["-O3"])
        race("maxpool3d", forward.name, partial(sakana_forward, module))


if __name__ == "__main__":
    main()
