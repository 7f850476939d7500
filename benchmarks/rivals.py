"""Time each tuned kernel beside PyTorch, a library and the floors, in turns in one process.

    python -m benchmarks.rivals [--write] [--maxpool-rival FORWARD.cu]
    python -m benchmarks.rivals sort_v2 --fills --no-reference

No library does max pooling with dilation, so maxpool3d's rival is a KernelBench-style .cu file
that exports `forward`.
"""

import argparse
import ctypes
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.floors import floor_of
from popcorn_kit.model.protocol import Subject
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
CASE_US = 3e6  # a slow case gets fewer samples
Rival = Callable[[Data], Callable[[], Any]]  # given the input, makes the call to time
Times = dict[str, float]  # medians in µs, by contender


@dataclass(frozen=True)
class Contest:
    label: str  # the rival's
    rival: Rival | None
    cases: dict[str, Spec]  # by title, the changes to the problem's last benchmark case


@cache
def cub() -> ctypes.CDLL:
    sources = [str(HERE / "rivals.cu")]
    path = cpp_extension.load("rivals", sources, extra_cuda_cflags=["-O3"], is_python_module=False)
    return ctypes.CDLL(path)


def pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def cub_histogram(data: Data) -> Callable[[], torch.Tensor]:
    x, out, scratch = data[0], data[1].int(), data[0].new_empty(1 << 24)
    arguments, size = (pointer(x), pointer(out), len(x)), ctypes.c_size_t(len(scratch))
    # The call holds on to `scratch`, or torch would give its memory to another tensor.
    return lambda: cub().cub_histogram(*arguments, pointer(scratch), size) or out


def cub_grayscale(data: Data) -> Callable[[], torch.Tensor]:
    x, out = data
    return lambda: cub().cub_grayscale(pointer(x), pointer(out), ctypes.c_long(out.numel())) or out


def cub_on_vector(name: str, data: Data) -> Callable[[], Any]:
    (x, out), function = data, cub()[name]
    scratch, result = x.new_empty(2 * len(x)), out.squeeze()
    arguments, size = (pointer(x), pointer(out), len(x)), ctypes.c_size_t(scratch.nbytes)
    return lambda: function(*arguments, pointer(scratch), size) or result


def torch_into_buffer(function: Callable[..., Any], data: Data) -> Callable[[], Any]:
    return partial(function, *data[:-1], out=data[-1])


def sakana_forward(source: Path, data: Data) -> Callable[[], torch.Tensor]:
    module = cpp_extension.load("pooler", [str(source)], extra_cuda_cflags=["-O3"])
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
    reference: Reference,
    tuned: Callable[[Data], Any],
    rival: Rival | None,
    spec: Spec,
    options: argparse.Namespace,
) -> Times:
    """Check each contender on one case, then time them in turns."""
    # All get the same tensors, since their addresses can change a time by 0.1 %.
    data, case = reference.generate(spec), reference.inspect(spec)
    calls: dict[str, Callable[[], Any]] = {"ours": partial(tuned, data)}
    if not options.no_reference:
        torch.compiler.reset()
        calls["eager"] = partial(reference.module.ref_kernel, data)
        calls["compile"] = partial(torch.compile(reference.module.ref_kernel, dynamic=False), data)
    if rival:
        calls["rival"] = rival(data)
    for who, call in calls.items():
        data[-1].fill_(-1)
        if complaint := reference.complaint(clone(data), call()):
            report = sys.exit if who == "ours" else partial(print, file=sys.stderr)
            report(f"On {spec}, {who} is wrong. {complaint}")
    floor: Subject = "copy" if case.written_bytes == case.read_bytes else "read"
    calls[floor] = floor_call(floor, data[:-1], case.bytes_moved)
    # Three L2 clears hide any contender's Python overhead, so a slow host favours nobody.
    rounds: list[list[float]] = []
    while len(rounds) < options.samples and sum(map(sum, rounds)) < CASE_US:
        rounds.append([timed(call, clears=3)[1] for call in calls.values()])
    times = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    peak = floor_of({}, case, environment())
    return times | ({"peak": peak.us} if peak else {})


def rows(name: str, contest: Contest, options: argparse.Namespace) -> Iterator[str]:
    """One problem's table rows."""
    problem = find_problem(name)
    for module in ("task", "inputs", "reference"):
        sys.modules.pop(module, None)
    sys.path[:0] = {str(path.parent) for path in problem.files.values()}
    reference = Reference()
    scope: dict[str, Any] = {}
    exec(read_submission(HERE.parent / "submissions" / name / "tuned.py").bundle.text, scope)
    tuned = scope["custom_kernel"]
    fills = getattr(reference.inputs, "FILLS", {}) if options.fills else {}
    results = {}
    for title, changes in (contest.cases | {fill: {"fill": fill} for fill in fills}).items():
        spec = problem.benchmarks[-1] | changes
        results[title] = time_contenders(reference, tuned, contest.rival, spec, options)
        yield row(f"{name}, {title}", contest.label, results[title])
    if problem.ranking_by == "geom":
        scored = [results[title] for title in contest.cases]
        means = {who: statistics.geometric_mean(r[who] for r in scored) for who in scored[0]}
        yield row(f"{name}, geometric mean", contest.label, means)


def row(title: str, label: str, times: Times) -> str:
    def cell(who: str) -> str:
        return micros(times[who]) if who in times else "-"

    def beside(who: str) -> str:
        return f"{cell(who)} ({times['ours'] / times[who]:.3f})"

    rival = f"{label} {beside('rival')}" if "rival" in times else "-"
    floor = f"a copy: {beside('copy')}" if "copy" in times else beside("read")
    cells = title, *map(cell, ("ours", "eager", "compile")), rival, floor, cell("peak")
    return f"| {' | '.join(cells)} |"


def contests(forward: Path | None) -> dict[str, Contest]:
    skews: dict[str, Spec] = {f"contention {n}": {"contention": n} for n in (10, 90, 100)}
    sorts: dict[str, Spec] = {"10⁸": {}, "10⁸ normal floats": {"fill": "normal"}}
    cubes: dict[str, Spec] = {f"{n}³": {"depth": n, "height": n, "width": n} for n in (64, 128)}
    lengths: dict[str, Spec] = {f"n = {n:,}": {"n": n} for n in (32768, 65536, 131072, 524288)}
    add, multiply = partial(torch_into_buffer, torch.add), partial(torch_into_buffer, torch.mm)
    pool = partial(sakana_forward, forward) if forward else None
    return {
        "histogram_v2": Contest("CUB", cub_histogram, skews),
        "grayscale": Contest("CUB", cub_grayscale, {"16384²": {}}),
        "vectoradd_v2": Contest("`torch.add`", add, {"16384²": {}}),
        "vectorsum_v2": Contest("CUB", partial(cub_on_vector, "cub_sum"), {"52,428,800": {}}),
        "prefixsum_v2": Contest("CUB", partial(cub_on_vector, "cub_scan"), {"2²⁸": {}}),
        "sort_v2": Contest("CUB", partial(cub_on_vector, "cub_sort"), sorts),
        "matmul_v2": Contest("cuBLAS", multiply, {"4096 × 5120 × 4096": {}}),
        "conv2d_v2": Contest("", None, {"128 channels, 256², 32²": {}}),
        "maxpool3d": Contest("`forward`", pool, cubes),
        "conv1d": Contest("FFT", graphed_fft, lengths),
    }


def table(chosen: dict[str, Contest], options: argparse.Namespace) -> Iterator[str]:
    here, limit = environment(), f"{options.samples} samples or {CASE_US / 1e6:g} s"
    yield f"{here.name}, torch {here.torch}, medians of {limit}:\n"
    yield "| Case | Ours | Eager | `torch.compile` | Rival | Plain read | At the peak rate |"
    yield "|---" * 7 + "|"
    for name, contest in chosen.items():
        yield from rows(name, contest, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help="the default is all")
    parser.add_argument("--fills", action="store_true", help="add a row for each input family")
    parser.add_argument("--no-reference", action="store_true", help="skip eager and torch.compile")
    parser.add_argument("--samples", type=int, default=200, metavar="N")
    parser.add_argument("--write", action="store_true", help=f"replace the table in {PAGE.name}")
    parser.add_argument("--maxpool-rival", type=Path, metavar="FORWARD.cu")
    options = parser.parse_args()
    known = contests(forward := options.maxpool_rival)
    if unknown := [name for name in options.problems if name not in known]:
        parser.error(f"{unknown[0]} has no tuned kernel. Choose from {', '.join(known)}.")
    if options.samples < 1:
        parser.error("--samples must be at least 1.")
    if options.write and options.problems:
        parser.error("--write replaces the whole table, so name no problem.")
    if not (find_tool("nvcc") and torch.cuda.is_available()):
        sys.exit("This needs a GPU and nvcc.")
    if forward and not forward.is_file():
        sys.exit(f"There is no file {forward}. Name a .cu file, or leave out --maxpool-rival.")
    if options.write and not forward:
        print("Without --maxpool-rival, maxpool3d's rows will have no rival.", file=sys.stderr)
    text = ""
    for line in table({name: known[name] for name in options.problems or known}, options):
        print(line, flush=True)
        text += f"{line}\n"
    if options.write:
        page = TABLE.sub(lambda _: f"{text}\n", PAGE.read_text("utf-8"))
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
