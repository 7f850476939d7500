"""Checks a minute, and their scores, for one agent and for several that share a GPU.

    python -m benchmarks.agents [FILE.py ...] [--problem NAME] [--agents 4] [--seconds 60]

Each agent has a copy of the file's folder. It edits one line of a kernel, runs `pk check`, and
starts again at once. The default files are two for histogram_v2, in CUDA and in Triton.
"""

import argparse
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks.commands import pk, workspace
from popcorn_kit.base.paths import data_folder

# Where a line can go that changes a kernel's text, but not its speed.
_EDITS = {
    r"(?m)^.*__global__[^{;]*\{": "\n  static_assert({} > 0);",
    r"(?m)^( +)\w+ = .*tl\.program_id.*": r"\n\1tl.static_assert({} > 0)",
}
_unique_numbers = count(1)


@dataclass(frozen=True)
class Checked:
    seconds: float
    score_us: float
    kernel_us: float | None  # the score without the host's delays


class Agent:
    def __init__(self, file: Path, folder: Path, flags: Sequence[str]) -> None:
        folder.mkdir()
        for each in file.parent.glob(f"{file.stem}.*"):
            shutil.copy(each, folder)
        self._file, self._flags, self._home = folder / file.name, flags, str(folder / "state")
        self._edited = next(folder.glob("*.cu"), self._file)
        self._original = self._edited.read_text()

    def edit_and_check(self) -> Checked:
        started = time.monotonic()
        for pattern, line in _EDITS.items():
            new = rf"\g<0>{line.format(next(_unique_numbers))}"
            if (text := re.sub(pattern, new, self._original, count=1)) != self._original:
                break
        else:
            sys.exit(f"{self._file.name} has no kernel to edit.")
        self._edited.write_text(text)
        answer = pk("check", str(self._file), *self._flags, POPCORN_KIT_HOME=self._home)
        (result,) = answer["results"]
        if result["score_us"] is None:
            sys.exit(f"{self._file.name} has no score. This benchmark needs a GPU.")
        return Checked(time.monotonic() - started, result["score_us"], result["kernel_us"])

    def work(self, start: float, end: float) -> list[Checked]:
        time.sleep(max(start - time.monotonic(), 0))
        checks = [self.edit_and_check()]
        while time.monotonic() < end:
            checks.append(self.edit_and_check())
        return checks


def together(agents: Sequence[Agent], seconds: float, apart: float) -> list[list[Checked]]:
    """Each agent's checks. They start `apart` seconds apart, or they would stay in step."""
    now = time.monotonic()
    with ThreadPoolExecutor(len(agents)) as pool:
        work = [pool.submit(a.work, now + n * apart, now + seconds) for n, a in enumerate(agents)]
    # The first and the last checks to run have had less company.
    checks = [each.result() for each in work]
    return [each[1:-1] or each for each in checks]


def measure(file: Path, flags: Sequence[str], number: int, seconds: float) -> None:
    agents = [Agent(file, Path(f"{file.stem}-{n}").absolute(), flags) for n in range(number)]
    with ThreadPoolExecutor(number) as pool:  # the first builds, and each agent's import of torch
        list(pool.map(Agent.edit_and_check, agents))
    lone = agents[0].work(0, time.monotonic() + seconds / 2)
    for work in ([lone], together(agents, seconds, lone[0].seconds / number)):
        rate, checks = sum(map(_rate, work)), [each for own in work for each in own]
        scores = _summary([each.score_us for each in checks], [each.score_us for each in lone])
        kernels = _summary([each.kernel_us for each in checks], [each.kernel_us for each in lone])
        counts = f"{len(work)} | {len(checks)} | {rate:.1f} ({rate / _rate(lone):.2f}×)"
        print(f"| {file.name} | {counts} | {scores} | {kernels} |", flush=True)


def _rate(checks: Sequence[Checked]) -> float:
    return 60 / statistics.fmean(each.seconds for each in checks)


def _summary(times: Sequence[float | None], lone_times: Sequence[float | None]) -> str:
    """The median, how it compares with a lone agent's, and the range."""
    known, lone = (sorted(filter(None, each)) for each in (times, lone_times))
    if not (known and lone):
        return "-"
    median = statistics.median(known)
    change = median / statistics.median(lone) - 1
    return f"{median:.2f} ({change:+.1%}), {known[0]:.2f} to {known[-1]:.2f}"


def main() -> None:
    examples = data_folder("submissions") / "histogram_v2"
    parser = argparse.ArgumentParser(description=__doc__)
    default = [examples / "tuned.py", examples / "triton_example.py"]
    parser.add_argument("files", type=Path, nargs="*", default=default, metavar="FILE.py")
    parser.add_argument("--problem", help="a name, or an absolute path")
    parser.add_argument("--agents", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=60, help="together; half of it alone")
    arguments = parser.parse_args()
    files = [file.absolute() for file in arguments.files]
    flags = ["--problem", arguments.problem] if arguments.problem else []
    print("| File | Agents | Checks | A minute | Score, µs | The kernel's time, µs |")
    print("|---|---|---|---|---|---|")
    with workspace():
        os.environ["TRITON_CACHE_DIR"] = str(Path("triton").absolute())
        for file in files:
            measure(file, flags, arguments.agents, arguments.seconds)


if __name__ == "__main__":
    main()
