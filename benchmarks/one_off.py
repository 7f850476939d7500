"""What a script or a coding agent waits for: `python -m benchmarks.one_off [TARGET...]`.

Every figure is the median of whole `pk` commands. The default targets are this machine, and this
machine behind `exec:`.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from popcorn_kit.base.paths import PACKAGE
from popcorn_kit.options import program

RUNS = 7
SMALL = "check", "small.py", "--no-bench", "--case", "size=5120"


def pk(*arguments: str, **variables: str) -> str:
    command = [*program(), *arguments]
    environment = os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode()


def report(label: str, action: Callable[[], object]) -> float:
    action()  # the first fills the caches
    times = []
    for _ in range(RUNS):
        started = time.monotonic()
        action()
        times.append(time.monotonic() - started)
    print(f"{label:60} {statistics.median(times):6.2f} s", flush=True)
    return statistics.median(times)


def measure(targets: list[str]) -> None:
    pk("new", "histogram_v2", "-o", "small.py")
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    starter, sizes, scores = Path("k.cu").read_text(), count(time.time_ns() % 4096), {}

    def check(*flags: str, **variables: str) -> None:
        (result,) = json.loads(pk("check", "k.py", "--json", *flags, **variables))["results"]
        scores[bool(variables)] = result["verdict"], result["score_us"]

    def edit_and_check(target: str) -> None:
        Path("k.cu").write_text(starter.replace("= 16384;", f"= {16384 + next(sizes)};"))
        check("--on", target)

    importing = [sys.executable, "-c", "import torch"]
    torch = report("python -c 'import torch'", lambda: subprocess.run(importing, check=True))
    small = report("one small case", lambda: pk(*SMALL))
    print(f"{'  over the import':60} {small / torch:6.2f}")
    report("one small case, with no agent", lambda: pk(*SMALL, POPCORN_KIT_LINGER_S="0"))
    for target in targets:
        report(f"the CUDA starter after an edit, on {target[:25]}", partial(edit_and_check, target))
    report("the CUDA starter, unchanged", check)
    check(POPCORN_KIT_LINGER_S="0")
    print(f"verdict and score: {scores[False]}, and with no agent {scores[True]}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TMPDIR": folder, "POPCORN_KIT_HOME": f"{folder}/state"}
        os.environ["PYTHONPATH"] = f"{PACKAGE.parent}:{os.environ.get('PYTHONPATH', '')}".strip(":")
        os.chdir(folder)
        try:
            measure(sys.argv[1:] or ["local", f"exec:env {shlex.quote(sys.executable)}"])
        finally:
            pk("agents", "--stop")


if __name__ == "__main__":
    main()
