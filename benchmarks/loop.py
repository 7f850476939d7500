"""The time from a one-line kernel edit to the verdict: `pk check --watch` against `eval.py test`.

    python -m benchmarks.loop --upstream REFERENCE_KERNELS/problems/pmpp_v2 --sample FILE.py

The sample is any load_inline submission for histogram_v2 that runs on this GPU.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from operator import call
from pathlib import Path

from benchmarks.commands import median_seconds
from popcorn_kit.model.cases import format_spec
from popcorn_kit.scaffold import scaffold
from popcorn_kit.source.problem import find_problem

PK = [sys.executable, "-m", "popcorn_kit"]
PROBLEM = find_problem("histogram_v2")
KIT_RUNS, THINKING_SECONDS = 5, 1
_unique_numbers = count(5000)


def edit(file: Path) -> None:
    """Insert a line at the top of the first kernel, different each time, to force a rebuild."""
    line = f"\n  if (threadIdx.x > {next(_unique_numbers)}) __threadfence();"
    text, edits = re.subn(r"__global__[^{]*\{", rf"\g<0>{line}", file.read_text(), count=1)
    if not edits:
        sys.exit(f"{file} has no kernel to edit.")
    file.write_text(text)


def require_score(printed: str) -> None:
    (result,) = json.loads(printed)["results"]
    if result["verdict"] != "pass" or not result["score_us"]:
        sys.exit(f"{result['file']} has no score: {result['findings']}")


class Upstream:
    """Upstream's evaluator beside a copy of the submission, laid out as on the server."""

    def __init__(self, pack: Path, submission: Path, folder: Path) -> None:
        self.folder, self.file = folder, folder / "submission.py"
        folder.mkdir()
        for name in ("eval.py", "utils.py", "histogram_py/task.py", "histogram_py/reference.py"):
            shutil.copy(pack / name, folder)
        shutil.copy(submission, self.file)
        (folder / "cases").write_text("".join(f"{format_spec(spec)}\n" for spec in PROBLEM.tests))

    def test(self) -> None:
        with (self.folder / "log").open("w") as log:
            variables = {"POPCORN_FD": str(log.fileno()), "TORCH_EXTENSIONS_DIR": str(self.folder)}
            command = [sys.executable, "eval.py", "test", "cases"]
            environment = os.environ | variables
            subprocess.run(command, cwd=self.folder, env=environment, pass_fds=[log.fileno()])
        if "check: pass" not in (self.folder / "log").read_text():
            sys.exit(f"eval.py did not pass {self.file}.")

    def after_edit(self) -> float:
        edit(self.file)
        return median_seconds(self.test, runs=1)


def check_once(file: Path) -> None:
    require_score(
        subprocess.run([*PK, "check", file, "--json"], stdout=subprocess.PIPE, text=True).stdout
    )


def watched_edits(file: Path, edited: Path) -> list[float]:
    command = [*PK, "check", str(file), "--watch", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as kit:
        assert kit.stdout is not None
        try:
            require_score(kit.stdout.readline())
            times = []
            for _ in range(KIT_RUNS):
                time.sleep(THINKING_SECONDS)
                started = time.monotonic()
                edit(edited)
                require_score(kit.stdout.readline())
                times.append(time.monotonic() - started)
            return times
        finally:
            kit.terminate()  # in a shell's background job it would ignore SIGINT


def measure(pack: Path, sample: Path, folder: Path) -> None:
    starter, kernel = scaffold(PROBLEM, "cuda", folder / "starter.py", None, False)
    sample = Path(shutil.copy(sample, folder / "sample.py"))
    typed = Path(shutil.copy(Path(__file__).with_name("tensor_typed.py"), folder))
    upstreams = {file: Upstream(pack, file, folder / f"up_{file.stem}") for file in (sample, typed)}
    with ThreadPoolExecutor() as pool:  # do the first builds, which are not measured
        first_checks = [partial(check_once, file) for file in (starter, sample, typed)]
        list(pool.map(call, [*first_checks, *(each.test for each in upstreams.values())]))

    theirs = {file: upstream.after_edit() for file, upstream in upstreams.items()}
    print("| File | `--watch`, median | Longest | `eval.py test` | Ratio |\n|---|---|---|---|---|")
    # The file to watch, the file to edit, and the file whose time under eval.py is the baseline.
    rows = (starter, kernel, sample), (sample, sample, sample), (typed, typed, typed)
    for file, edited, baseline in rows:
        times = watched_edits(file, edited)
        ours = statistics.median(times)
        figures = f"{ours:.2f} s | {max(times):.2f} s | {theirs[baseline]:.1f} s"
        print(f"| {file.stem} | {figures} | {theirs[baseline] / ours:.1f}× |", flush=True)
    for name, action in (
        ("pk check", partial(check_once, sample)),
        ("eval.py test", upstreams[sample].test),
    ):
        idle = median_seconds(action, runs=3)
        print(f"{name} on the sample, with nothing to rebuild: {idle:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", type=Path, required=True, metavar="PMPP_V2")
    parser.add_argument("--sample", type=Path, required=True, metavar="FILE.py")
    arguments = parser.parse_args()
    # Either would slow upstream down in a way that the server does not.
    for name in ("TORCH_CUDA_ARCH_LIST", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"POPCORN_KIT_CACHE": f"{folder}/cache", "POPCORN_KIT_HOME": f"{folder}/home"}
        measure(arguments.upstream, arguments.sample, Path(folder))


if __name__ == "__main__":
    main()
