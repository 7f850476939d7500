"""Set the kit beside SOL-ExecBench's own evaluator, on a GPU: verdicts, times and the loop.

    python -m benchmarks.execbench CHECKOUT [SOLUTION.json ...] [--edits N]

CHECKOUT is a clone of NVIDIA/SOL-ExecBench, and this Python must have its requirements. Each
solution lies in its problem's folder. By default they are the checkout's examples.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.commands import pk, workspace
from popcorn_kit.base.paths import program

_THINKING_SECONDS = 2
_KERNEL_HEAD = re.compile(r"(?s)@triton\.jit.*?\):\n")


@dataclass(frozen=True)
class Run:
    verdict: str
    times_us: list[float]
    seconds: float = 0


def by_evaluator(checkout: Path, problem: Path, solution: Path) -> Run:
    command = [sys.executable, "-m", "sol_execbench.cli.main", str(problem), "--json"]
    path = f"{checkout / 'src'}:{os.environ.get('PYTHONPATH', '')}"
    done = subprocess.run(
        [*command, "--solution", str(solution), "--compile-timeout", "600"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    traces = [json.loads(line)["evaluation"] for line in done.stdout.splitlines()]
    if not traces:
        return Run(f"no result: {' '.join(done.stderr.split())[-200:]}", [])
    verdict = ", ".join(dict.fromkeys(each["status"] for each in traces))
    return Run(verdict, [1e3 * t["performance"]["latency_ms"] for t in traces if t["performance"]])


def by_kit(problem: Path, solution: Path) -> Run:
    answer = pk("check", str(solution), "--problem", str(problem), accepted=(0, 1, 3))
    (result,) = answer["results"]
    codes = ", ".join(dict.fromkeys(each["code"] for each in result["findings"]))
    verdict = result["verdict"] + f" ({codes})" * bool(codes)
    return Run(verdict, [each["mean_us"] for each in result["benchmarks"]])


def timed(run: Callable[[Path], Run], solution: Path) -> Run:
    started = time.monotonic()
    done = run(solution)
    return Run(done.verdict, done.times_us, time.monotonic() - started)


def edited(solution: Path) -> Path:
    """A copy with a new line in its first Triton kernel, so that no cache has that."""
    content, copy = json.loads(solution.read_bytes()), Path(solution.name)
    line = f"    edit: tl.constexpr = {uuid.uuid4().int % 10**9}\n"
    for source in content["sources"]:
        source["content"] = _KERNEL_HEAD.sub(lambda head: head[0] + line, source["content"], 1)
    copy.write_text(json.dumps(content))
    return copy


def watched_seconds(solution: Path, edits: int) -> float:
    """From a save to the end of the check that `--watch` makes of it."""
    command = [*program(), "check", str(edited(solution)), "--problem", str(solution.parent)]
    times = []
    with subprocess.Popen([*command, "--watch", "--json"], stdout=subprocess.PIPE) as kit:
        assert kit.stdout
        kit.stdout.readline()
        for _ in range(edits):
            time.sleep(_THINKING_SECONDS)
            started = time.monotonic()
            edited(solution)
            (result,) = json.loads(kit.stdout.readline())["results"]
            times.append(time.monotonic() - started if result["score_us"] else math.nan)
        kit.terminate()
    return statistics.median(times)


def row(checkout: Path, solution: Path, edits: int) -> list[str]:
    rivals = partial(by_evaluator, checkout, solution.parent), partial(by_kit, solution.parent)
    runs = [[timed(rival, solution)] for rival in rivals]
    is_triton = "@triton.jit" in solution.read_text()
    for _ in range(edits):
        for rival, own in zip(rivals, runs, strict=True):
            own.append(timed(rival, edited(solution) if is_triton else solution))
    theirs, ours = runs
    cells = [f"{solution.parent.parent.name}/{solution.parent.name}"]
    cells += [theirs[0].verdict, ours[0].verdict, *_time_cells(theirs, ours)]
    seconds = [statistics.median(run.seconds for run in own[1:] or own) for own in runs]
    if not (is_triton and edits):
        return [*cells, "-"]
    seconds.append(watched_seconds(solution, edits))
    return [*cells, "; ".join(f"{each:.2f}" for each in seconds)]


def _time_cells(theirs: list[Run], ours: list[Run]) -> list[str]:
    """Each workload counts with its median over the runs."""
    if len({len(run.times_us) for run in (*theirs, *ours)}) > 1 or not ours[0].times_us:
        return ["-", "-"]
    medians = [
        list(map(statistics.median, zip(*(run.times_us for run in own), strict=True)))
        for own in (theirs, ours)
    ]
    ratios = [own / other for other, own in zip(*medians, strict=True)]
    scores = "; ".join(f"{statistics.geometric_mean(each):.2f}" for each in medians)
    span = f"{min(ratios):.3f} to {max(ratios):.3f}"
    return [scores, f"{statistics.geometric_mean(ratios):.3f} ({span})"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("solutions", type=Path, nargs="*")
    parser.add_argument(
        "--edits", type=int, default=3, help="further runs; in Triton, after an edit"
    )
    given = parser.parse_args()
    checkout = given.checkout.resolve()
    solutions = given.solutions or sorted(checkout.glob("examples/*/*/solution*.json"))
    solutions = [each.resolve() for each in solutions]
    loop = "Seconds after an edit: theirs; ours; watched"
    print(f"| Solution | Evaluator | Kit | Their µs; ours | Ratio (by workload) | {loop} |")
    print("|---|---|---|---|---|---|")
    with workspace():
        for solution in solutions:
            print(f"| {' | '.join(row(checkout, solution, given.edits))} |", flush=True)


if __name__ == "__main__":
    main()
