"""The overhead that a target adds to each trial of a search, and to a repeated `pk check`.

    python -m benchmarks.dispatch local ssh://box ray

The kernel is a tiny PyTorch call, so nearly all of the measured time is the kit's overhead.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.commands import median_seconds, pk
from popcorn_kit import catalog
from popcorn_kit.engine.tuning.variant import Variant
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission

SOURCE = """#!POPCORN leaderboard tiny
import torch
def custom_kernel(data):
    return torch.softmax(data[0], dim=1)
"""


def trial_seconds(file: Path, target: str, count: int) -> tuple[float, float]:
    """A trial's median wall time, and its mean CPU time in this process."""
    submission, options = read_submission(file), Options(on=target)

    def trial() -> float:
        started, variant = (
            time.perf_counter(),
            Variant(submission.with_edits([]), options, RunContext(), False),
        )
        variant.build(call_timeout=60)
        variant.check()
        variant.time(submission.problem.tests[:1], lambda times: False)
        variant.close()
        return time.perf_counter() - started

    trial()  # connects, and imports torch
    started = time.process_time()
    times = [trial() for _ in range(count)]
    return statistics.median(times), (time.process_time() - started) / count


def check_seconds(file: Path, target: str, count: int) -> tuple[float, float]:
    """The first command's time, and the median of those that follow."""

    def check() -> None:
        (result,) = pk("check", str(file), "--no-bench", "--on", target)["results"]
        assert result["verdict"] == "pass"

    return median_seconds(check, runs=1), median_seconds(check, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--checks", type=int, default=5)
    arguments = parser.parse_args()
    print("| Target | First check, s | Repeated check, s | Trial, ms | Kit's CPU time, ms |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        catalog.create(Path("tiny"))
        (file := Path("k.py")).write_text(SOURCE)
        for target in arguments.targets:
            first, repeated = check_seconds(file, target, arguments.checks)
            wall, cpu = trial_seconds(file, target, arguments.trials)
            pk("agents", "--stop")
            print(
                f"| {target} | {first:.2f} | {repeated:.2f} | {wall * 1e3:.0f} | {cpu * 1e3:.0f} |"
            )


if __name__ == "__main__":
    main()
