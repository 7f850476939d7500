"""The emulator's speed: from an edit of the CUDA starter to its verdict, and the tuned histogram.

Run it as `python -m benchmarks.emulator`. Every figure is the median of whole `pk` commands.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNS = 5


def seconds_of(folder: Path, *arguments: str) -> float:
    command = [sys.executable, "-m", "popcorn_kit", *arguments, "--device", "cpu", "--json"]
    # Its own temporary folder gives it its own agent, which soon ends.
    variables = os.environ | {"TMPDIR": str(folder), "POPCORN_KIT_LINGER_S": "10"}
    variables |= {"PYTHONPATH": str(ROOT), "POPCORN_KIT_CACHE": str(folder / "cache")}
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
    elapsed = time.monotonic() - started
    (result,) = json.loads(done.stdout)["results"]
    if not result["environment"]["emulated"]:
        sys.exit("No kernel has run in the emulator.")
    return elapsed


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        new = [sys.executable, "-m", "popcorn_kit", "new", "histogram_v2", "--lang", "cuda", "-o"]
        subprocess.run([*new, str(folder / "k.py")], cwd=ROOT, capture_output=True, check=True)
        print(f"the first check, with an empty cache: {seconds_of(folder, 'check', 'k.py'):.1f} s")
        starter, edits = (folder / "k.cu").read_text(), []
        for run in range(1, RUNS + 1):
            (folder / "k.cu").write_text(starter.replace("= 16384;", f"= {16384 + 256 * run};"))
            edits.append(seconds_of(folder, "check", "k.py"))
        print(f"a check after an edit: {statistics.median(edits):.1f} s")
        tuned = "check", str(ROOT / "submissions/histogram_v2/tuned.py"), "--case", "scored"
        runs = [seconds_of(folder, *tuned) for _ in range(RUNS + 1)][1:]
        print(f"a check of the tuned histogram's scored case: {statistics.median(runs):.1f} s")


if __name__ == "__main__":
    main()
