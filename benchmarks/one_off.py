"""What a script or a coding agent waits for: `python -m benchmarks.one_off [TARGET...]`.

Every figure is the median of whole `pk` commands. The default targets are this machine, and this
machine behind `exec:`.
"""

import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.commands import median_seconds, pk, workspace

SMALL = "check", "small.py", "--no-bench", "--case", "size=5120"


def report(label: str, action: Callable[[], object]) -> float:
    action()  # the first fills the caches
    seconds = median_seconds(action)
    print(f"{label:60} {seconds:6.2f} s", flush=True)
    return seconds


def check(*flags: str, **variables: str) -> tuple[str, float | None]:
    (result,) = pk("check", "k.py", *flags, accepted=(0,), **variables)["results"]
    return result["verdict"], result["score_us"]


def measure(targets: list[str]) -> None:
    pk("new", "histogram_v2", "-o", "small.py")
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    starter, sizes = Path("k.cu").read_text(), count(16385)

    def edit_and_check(target: str) -> None:
        Path("k.cu").write_text(starter.replace("= 16384;", f"= {next(sizes)};"))
        check("--on", target)

    importing = [sys.executable, "-c", "import torch"]
    torch = report("python -c 'import torch'", lambda: subprocess.run(importing, check=True))
    small = report("one small case", lambda: pk(*SMALL))
    print(f"{'  over the import':60} {small / torch:6.2f}")
    report("one small case, with no agent", lambda: pk(*SMALL, POPCORN_KIT_LINGER_S="0"))
    for target in targets:
        report(f"the CUDA starter after an edit, on {target[:25]}", partial(edit_and_check, target))
    report("the CUDA starter, unchanged", check)
    print(f"verdict and score: {check()}, and with no agent {check(POPCORN_KIT_LINGER_S='0')}")


def main() -> None:
    with workspace():
        measure(sys.argv[1:] or ["local", f"exec:env {shlex.quote(sys.executable)}"])


if __name__ == "__main__":
    main()
