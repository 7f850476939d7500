"""The emulator's speed: a first check, and the tuned histogram's scored case.

Run it as `python -m benchmarks.emulator`. `benchmarks.one_off` has the time for an edit.
"""

import sys
from functools import partial

from benchmarks.commands import median_seconds, pk, workspace
from popcorn_kit.base.paths import PACKAGE

TUNED = PACKAGE.parent / "submissions/histogram_v2/tuned.py"


def check(*arguments: str) -> None:
    (result,) = pk("check", *arguments, "--device", "cpu")["results"]
    if not result["environment"]["emulated"]:
        sys.exit("No kernel has run in the emulator.")


def main() -> None:
    with workspace():
        pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
        starter = partial(check, "k.py")
        print(f"the first check, with an empty cache: {median_seconds(starter, runs=1):.1f} s")
        (tuned := partial(check, str(TUNED), "--case", "scored"))()
        print(f"a check of the tuned histogram's scored case: {median_seconds(tuned):.1f} s")


if __name__ == "__main__":
    main()
