"""Checks a minute, and their scores, for one agent and for several that share a GPU.

    python -m benchmarks.agents [FILE.py ...] [--problem NAME] [--agents 4] [--seconds 30]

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
        return Checked(time.monotonic() - started, answer["results"][0]["score_us"])

    def work(self, seconds: float) -> list[Checked]:
        deadline, checks = time.monotonic() + seconds, list[Checked]()
        while time.monotonic() < deadline:
            checks.append(self.edit_and_check())
        return checks


def together(agents: Sequence[Agent], seconds: float) -> tuple[float, list[float]]:
    """Their checks a minute, and all their scores."""
    with ThreadPoolExecutor(len(agents)) as pool:
        work = list(pool.map(lambda agent: agent.work(seconds), agents))
    rate = sum(60 / statistics.fmean(each.seconds for each in checks) for checks in work)
    return rate, sorted(each.score_us for checks in work for each in checks)


def measure(file: Path, flags: Sequence[str], number: int, seconds: float) -> None:
    agents = [Agent(file, Path(f"{file.stem}-{n}").absolute(), flags) for n in range(number)]
    with ThreadPoolExecutor(number) as pool:  # the first builds, and each agent's import of torch
        list(pool.map(Agent.edit_and_check, agents))
    runs = {1: together(agents[:1], seconds), number: together(agents, seconds)}
    lone_rate, lone_us = runs[1][0], statistics.median(runs[1][1])
    for how_many, (rate, scores) in runs.items():
        median = statistics.median(scores)
        print(
            f"| {file.name} | {how_many} | {rate:.1f} ({rate / lone_rate:.2f}×) "
            f"| {median:.2f} µs ({median / lone_us - 1:+.1%}) "
            f"| {scores[0]:.2f} to {scores[-1]:.2f}, in {len(scores)} checks |",
            flush=True,
        )


def main() -> None:
    examples = data_folder("submissions") / "histogram_v2"
    parser = argparse.ArgumentParser(description=__doc__)
    default = [examples / "tuned.py", examples / "triton_example.py"]
    parser.add_argument("files", type=Path, nargs="*", default=default, metavar="FILE.py")
    parser.add_argument("--problem", help="a name, or an absolute path")
    parser.add_argument("--agents", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=30, help="alone, and again together")
    arguments = parser.parse_args()
    files = [file.absolute() for file in arguments.files]
    flags = ["--problem", arguments.problem] if arguments.problem else []
    print("| File | Agents | Checks a minute | Median score | Range |\n|---|---|---|---|---|")
    with workspace():
        os.environ["TRITON_CACHE_DIR"] = str(Path("triton").absolute())
        for file in files:
            measure(file, flags, arguments.agents, arguments.seconds)


if __name__ == "__main__":
    main()
