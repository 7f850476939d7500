"""Whether the wrong and the honest kernels get the same answer however busy the machine is.

Run it as `python -m benchmarks.busy`. It checks them on one core, on two, and beside busy loops.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.commands import pk, workspace
from popcorn_kit.base.paths import PACKAGE

KERNELS = sorted((PACKAGE.parent / "tests/data/kernels").glob("*/*.py"))
SETTINGS = {"two cores": (2, 0), "one core": (1, 0), "beside four busy loops": (2, 4)}


@contextmanager
def machine(cores: int, busy_loops: int) -> Iterator[None]:
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(usable)[:cores])
    loops = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(busy_loops)
    ]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
        os.sched_setaffinity(0, usable)


def answer(path: Path) -> tuple[str, ...]:
    flags = re.findall(r"(?m)^# flags: (.*)$", path.read_text())
    arguments = "check", str(path), "--device", "cpu", "--no-bench", *" ".join(flags).split()
    (result,) = pk(*arguments, accepted=(0, 1, 3))["results"]
    return result["verdict"], result["official"], (result["coverage"] or {}).get("summary", "")


def main() -> None:
    first: dict[Path, tuple[str, ...]] = {}
    for name, (cores, busy_loops) in SETTINGS.items():
        with machine(cores, busy_loops), workspace():
            answers = {path: answer(path) for path in KERNELS}
        first = first or answers
        changed = {path.name: answers[path] for path in KERNELS if answers[path] != first[path]}
        verdicts = Counter(verdict for verdict, *_ in answers.values())
        print(
            f"{name}: {dict(verdicts)}; other verdict or coverage: {changed or 'none'}", flush=True
        )


if __name__ == "__main__":
    main()
