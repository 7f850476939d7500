"""How long each stage of a check takes, with nothing to rebuild.

python -m benchmarks.stages FILE
"""

import argparse
import statistics
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from popcorn_kit.commands.check import check
from popcorn_kit.options import Options

RUNS = 5


def stage_seconds(path: Path) -> dict[str, float]:
    marks = [("static rules", time.monotonic())]

    def mark(message: str) -> None:
        marks.append((message.removeprefix(f"{path}: "), time.monotonic()))

    verdict = check(path, Options(progress=mark)).verdict
    if verdict != "pass":
        raise SystemExit(f"The verdict is {verdict}, so some stages did not run.")
    mark("end")
    return {name: end - start for (name, start), (_, end) in pairwise(marks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    stage_seconds(path)  # a warm-up, which does the builds
    runs = defaultdict(list)
    for _ in range(RUNS):
        for name, seconds in stage_seconds(path).items():
            runs[name].append(seconds)
    for name, values in runs.items():
        print(f"{name:24} median {statistics.median(values):.2f} s, longest {max(values):.2f} s")


if __name__ == "__main__":
    main()
