"""Whether a busy host makes the kit claim a difference, or hides one that a file's Python makes.

Run it on a GPU as `python -m benchmarks.host_load [PART...] [--problem DIR]`. The parts are check,
compare and tune. `--problem` names reference-kernels' histogram folder, to time by its evaluator.
"""

import argparse
import os
import shutil
import timeit
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from benchmarks.busy import machine
from benchmarks.commands import pk, workspace
from popcorn_kit.base.paths import PACKAGE

TUNED = PACKAGE.parent / "submissions/histogram_v2/tuned.py"
CORES = len(os.sched_getaffinity(0))
LAUNCH = "    if error := library.launch("


def spinning(microseconds: float) -> str:
    """A line of Python that takes about this long on a quiet host."""
    turns = 1000
    seconds = min(timeit.repeat(f"for _ in range({turns}): pass", number=1, repeat=50))
    return f"for _ in range({int(turns * microseconds / (seconds * 1e6))}): pass"


def write(name: str, line: str, top: str = "") -> str:
    """Write the tuned histogram with one more line before its launch, and return its name."""
    text = TUNED.read_text().replace(LAUNCH, f"    {line}\n{LAUNCH}")
    Path(name).write_text(text.replace("\nlibrary = ", f"\n{top}\nlibrary = "))
    shutil.copy(TUNED.with_suffix(".cu"), Path(name).with_suffix(".cu"))
    return name


def load(is_busy: bool) -> Any:
    return machine(CORES, 2 * CORES) if is_busy else nullcontext()


def word(ratio: dict[str, Any] | None) -> str:
    if ratio is None:
        return "-"
    return "same" if ratio["within_noise"] else "faster" if ratio["ratio"] < 1 else "slower"


def check(edits: dict[str, str], flags: list[str]) -> None:
    print("host | edit | score | kernel | samples that waited | ratio | change | change.own")
    steps = [(True, "a comment"), (True, "a comment"), (False, "a comment")]
    steps += [(is_busy, edit) for is_busy in (False, True) for edit in edits]
    for number, (is_busy, edit) in enumerate(steps):
        file = write("k.py", f"{edits[edit]}  # {number}")
        with load(is_busy):
            (result,) = pk("check", file, *flags)["results"]
        change, waits = result["change"], result["benchmarks"][-1]["waits_us"]
        print(
            f"{'busy' if is_busy else 'quiet'} | {edit} | {result['score_us']:.2f} | "
            f"{result['kernel_us']:.2f} | {sum(map(bool, waits))} of {len(waits)} | "
            f"{change['ratio'] if change else 1:.2f} | {word(change)} | "
            f"{word(change and change['own'])}"
        )


def compare(edits: dict[str, str], flags: list[str]) -> None:
    for edit, line in list(edits.items())[:2]:
        files = write("a.py", "pass"), write("b.py", line)
        with load(True):
            found = pk("compare", *files, "--official", "--rounds", "4", *flags)
        low, high = found["interval"]
        print(f"busy | compare with {edit} | {found['verdict']} | {low:.3f} to {high:.3f}")


def tune(edits: dict[str, str], flags: list[str]) -> None:
    """One knob value adds Python, and the others change nothing."""
    line = f"if EXTRA == 3:\n        {spinning(100)}"
    file = write("knob.py", line, "EXTRA = 0  # %CHOICE% EXTRA extra 0,1,2,3")
    with load(True):
        found = pk("tune", file, "--official", "--rounds", "3", *flags)
    for kind in ("trials", "finalists"):
        for each in found[kind]:
            outcome = each.get("status") or each["verdict"] or "base"
            print(f"busy | {kind} | {each['knobs']} | {each['score_us']:.2f} | {outcome}")


def main() -> None:
    parts = {part.__name__: part for part in (check, compare, tune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--problem", type=Path)
    arguments = parser.parse_args()
    flags = ["--problem", str(arguments.problem.resolve())] if arguments.problem else []
    edits = {
        "a comment": "pass",
        "30 µs of Python": spinning(30),
        "a synchronization": "x[0].item()",
    }
    with workspace():
        pk("check", write("warm.py", "pass"), "--no-bench", *flags)
        for name in arguments.parts:
            parts[name](edits, flags)


if __name__ == "__main__":
    main()
