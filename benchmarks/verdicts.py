"""How often `pk compare` is right about the tuned histogram.

    python -m benchmarks.verdicts [--cycles N]

It compares the kernel with its own copy, and then a copy that idles for N cycles with the kernel.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from popcorn_kit.compare import compare
from popcorn_kit.model.comparison import Speedup

TUNED = Path(__file__).resolve().parent.parent / "submissions" / "histogram_v2" / "tuned.py"
_LAST_STEP = "    atomicAdd(out + thread, u64(total));\n"


def write_copy(folder: Path, name: str, cycles: int) -> Path:
    """Write a copy of the tuned histogram that idles for `cycles` before its last step."""
    source = TUNED.with_suffix(".cu").read_text()
    assert _LAST_STEP in source
    wait = f"    for (const long long begun = clock64(); clock64() - begun < {cycles};) {{}}\n"
    if cycles:
        source = source.replace(_LAST_STEP, wait + _LAST_STEP)
    (folder / f"{name}.cu").write_text(source)
    return Path(shutil.copy(TUNED, folder / f"{name}.py"))


def compare_repeatedly(label: str, a: Path, count: int) -> None:
    started, speedups = time.monotonic(), list[Speedup]()
    for _ in range(count):
        comparison = compare(a, TUNED)
        if comparison.speedup is None:
            raise SystemExit(f"Nothing was compared: {[r.findings for r in comparison.results]}")
        speedups.append(comparison.speedup)
        print(comparison.speedup, *(finding.code for finding in comparison.findings), flush=True)
    print(
        f"{label}: {dict(Counter(each.verdict for each in speedups))}; "
        f"mean speedup {statistics.geometric_mean(each.value for each in speedups):.4f}; "
        f"median detectable change {statistics.median(each.detectable for each in speedups):.2%}; "
        f"{(time.monotonic() - started) / count:.1f} s a try",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=470, help="cycles that the slowed copy idles")
    cycles = parser.parse_args().cycles
    with tempfile.TemporaryDirectory() as folder:
        compare_repeatedly("A real gain", write_copy(Path(folder), "slowed", cycles), 10)
        compare_repeatedly("Its own copy", write_copy(Path(folder), "copy", 0), 20)


if __name__ == "__main__":
    main()
