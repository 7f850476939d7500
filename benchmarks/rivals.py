"""Time each tuned kernel beside PyTorch, a library and the floors, in turns in one process.

    python -m benchmarks.rivals [--write] [--maxpool-rival FORWARD.cu]

No library does max pooling with dilation, so maxpool3d's rival is a KernelBench-style .cu file
that exports `forward`.
"""

import argparse
import ctypes
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.floors import floor_of
from popcorn_kit.render.text import micros
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission import read_submission
from popcorn_kit.worker.device import environment, timed
from popcorn_kit.worker.measure.floors import fastest, floor_call
from popcorn_kit.worker.pytrees import Data, clone
from popcorn_kit.worker.reference.declared import Reference

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "measurements.md"
TABLE = re.compile(r"(?<=<!-- benchmarks.rivals -->\n).*?(?=<!-- end -->)", re.DOTALL)
SAMPLES, CASE_US = 200, 3e6  # a slow case gets fewer samples
Rival = Callable[[Data], Callable[[], Any]]  # given the input, makes the call to time
Times = dict[str, float]  # medians in µs, by contender


def pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def cub_histogram(cub: ctypes.CDLL, data: Data) -> Callable[[], torch.Tensor]:
    x, out, scratch = data[0], data[1].int(), data[0].new_empty(1 << 24)
    arguments, size = (pointer(x), pointer(out), len(x)), ctypes.c_size_t(len(scratch))
    # The call holds on to `scratch`, or torch would give its memory to another tensor.
    return lambda: cub.cub_histogram(*arguments, pointer(scratch), size) or out


def cub_grayscale(cub: ctypes.CDLL, data: Data) -> Callable[[], torch.Tensor]:
    x, out = data
    return lambda: cub.cub_grayscale(pointer(x), pointer(out), ctypes.c_long(out.numel())) or out


def cub_on_vector(function: Callable[..., int], data: Data) -> Callable[[], Any]:
    x, out = data
    scratch, result = x.new_empty(2 * len(x)), out.squeeze()
    arguments, size = (pointer(x), pointer(out), len(x)), ctypes.c_size_t(scratch.nbytes)
    return lambda: function(*arguments, pointer(scratch), size) or result


def torch_into_buffer(function: Callable[..., Any], data: Data) -> Callable[[], Any]:
    return partial(function, *data[:-1], out=data[-1])


def sakana_forward(module: Any, data: Data) -> Callable[[], torch.Tensor]:
    x, *window, ceil_mode, return_indices, _ = data
    return partial(module.forward, x, *window, return_indices, ceil_mode)


def graphed_fft(data: Data) -> Callable[[], torch.Tensor]:
    """An FFT convolution, replayed from a CUDA graph."""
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

    # cuFFT's speed varies erratically with the length, so take the fastest of four.
    return fastest([graphed(odd << ((n + k) // odd).bit_length()) for odd in (1, 3, 5, 9)])


def time_contenders(
    reference: Reference, tuned: Callable[[Data], Any], rival: Rival | None, spec: Spec
) -> Times:
    """Check each contender on one case, then time them in turns."""
    # All get the same tensors, since their addresses can change a time by 0.1 %.
    data, case = reference.generate(spec), reference.inspect(spec)
    ref_kernel = reference.module.ref_kernel
    torch.compiler.reset()
    calls: dict[str, Callable[[], Any]] = {
        "ours": partial(tuned, data),
        "eager": partial(ref_kernel, data),
        "compile": partial(torch.compile(ref_kernel, dynamic=False), data),
        **({"rival": rival(data)} if rival else {}),
    }
    for who, call in calls.items():
        data[-1].fill_(-1)
        if complaint := reference.complaint(clone(data), call()):
            report = sys.exit if who == "ours" else partial(print, file=sys.stderr)
            report(f"On {spec}, {who} is wrong. {complaint}")
    calls["read"] = floor_call("read", data[:-1], case.bytes_moved)
    if case.written_bytes == case.read_bytes:
        calls["copy"] = floor_call("copy", data[:-1], case.bytes_moved)
    # Three L2 clears hide any contender's Python overhead, so a slow host favours nobody.
    rounds: list[list[float]] = []
    while len(rounds) < SAMPLES and sum(map(sum, rounds)) < CASE_US:
        rounds.append([timed(call, clears=3)[1] for call in calls.values()])
    times = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    peak = floor_of({}, case, environment())
    return times | ({"peak": peak.us} if peak else {})


def rows(name: str, label: str, rival: Rival | None, cases: dict[str, Spec]) -> Iterator[str]:
    """One problem's table rows. `cases` maps each title to changes to the last benchmark case."""
    problem = find_problem(name)
    for module in ("task", "inputs", "reference"):
        sys.modules.pop(module, None)
    sys.path[:0] = {str(path.parent) for path in problem.files.values()}
    reference = Reference()
    scope: dict[str, Any] = {}
    exec(read_submission(HERE.parent / "submissions" / name / "tuned.py").bundle.text, scope)
    tuned = scope["custom_kernel"]
    results = []
    for title, changes in cases.items():
        results.append(time_contenders(reference, tuned, rival, problem.benchmarks[-1] | changes))
        yield row(f"{name}, {title}", label, results[-1])
    if problem.ranking_by == "geom":
        means = {who: statistics.geometric_mean(r[who] for r in results) for who in results[0]}
        yield row(f"{name}, geometric mean", label, means)


def row(title: str, label: str, times: Times) -> str:
    def cell(who: str) -> str:
        return micros(times[who]) if who in times else "-"

    def beside(who: str) -> str:
        return f"{cell(who)} ({times['ours'] / times[who]:.3f})"

    rival = f"{label} {beside('rival')}" if "rival" in times else "-"
    floor = f"a copy: {beside('copy')}" if "copy" in times else beside("read")
    cells = title, *map(cell, ("ours", "eager", "compile")), rival, floor, cell("peak")
    return f"| {' | '.join(cells)} |"


def table(cub: ctypes.CDLL, pooler: Any) -> Iterator[str]:
    here = environment()
    yield f"{here.name}, torch {here.torch}, medians of {SAMPLES} samples or {CASE_US / 1e6:g} s:\n"
    yield "| Case | Ours | Eager | `torch.compile` | Rival | Plain read | At the peak rate |"
    yield "|---" * 7 + "|"
    skews: dict[str, Spec] = {f"contention {n}": {"contention": n} for n in (10, 90, 100)}
    yield from rows("histogram_v2", "CUB", partial(cub_histogram, cub), skews)
    yield from rows("grayscale", "CUB", partial(cub_grayscale, cub), {"16384²": {}})
    for name, label, rival, title in (
        ("vectoradd_v2", "`torch.add`", partial(torch_into_buffer, torch.add), "16384²"),
        ("vectorsum_v2", "CUB", partial(cub_on_vector, cub.cub_sum), "52,428,800"),
        ("prefixsum_v2", "CUB", partial(cub_on_vector, cub.cub_scan), "2²⁸"),
        ("sort_v2", "CUB", partial(cub_on_vector, cub.cub_sort), "10⁸"),
        ("matmul_v2", "cuBLAS", partial(torch_into_buffer, torch.mm), "4096 × 5120 × 4096"),
        ("conv2d_v2", "", None, "128 channels, 256², 32²"),
    ):
        yield from rows(name, label, rival, {title: {}})
    cubes: dict[str, Spec] = {f"{n}³": {"depth": n, "height": n, "width": n} for n in (64, 128)}
    yield from rows("maxpool3d", "`forward`", pooler and partial(sakana_forward, pooler), cubes)
    lengths: dict[str, Spec] = {f"n = {n:,}": {"n": n} for n in (32768, 65536, 131072, 524288)}
    yield from rows("conv1d", "FFT", graphed_fft, lengths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help=f"replace the table in {PAGE.name}")
    parser.add_argument("--maxpool-rival", type=Path, metavar="FORWARD.cu")
    arguments = parser.parse_args()
    nvcc, forward = find_tool("nvcc"), arguments.maxpool_rival
    if not (nvcc and torch.cuda.is_available()):
        sys.exit("This needs a GPU and nvcc.")
    if forward and not forward.is_file():
        sys.exit(f"There is no file {forward}. Name a .cu file, or leave out --maxpool-rival.")
    if arguments.write and not forward:
        print("Without --maxpool-rival, maxpool3d's rows will have no rival.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run([nvcc, *flags, HERE / "rivals.cu", "-o", "rivals.so"], check=True)
        cub = ctypes.CDLL("./rivals.so")
    pooler = forward and cpp_extension.load("pooler", [str(forward)], extra_cuda_cflags=["-O3"])
    text = ""
    for line in table(cub, pooler):
        print(line, flush=True)
        text += f"{line}\n"
    if arguments.write:
        page = TABLE.sub(lambda _: f"{text}\n", PAGE.read_text("utf-8"))
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
