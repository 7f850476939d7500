"""How the history's commands scale: `python -m benchmarks.history`.

The history is filled with copies of one real check, each with a source and a score of its own.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.commands import median_seconds
from popcorn_kit.check import check
from popcorn_kit.history import record
from popcorn_kit.history.database import store_path, writing
from popcorn_kit.history.recording import insert
from popcorn_kit.model.result import Result, Sources
from popcorn_kit.scaffold import scaffold
from popcorn_kit.source.problem import find_problem

SIZES = 5_000, 50_000
COMMANDS = (
    "--version",
    "history",
    "history --verdict fail --file kernel_7",
    "history --best",
    "history show 77",
    "history --limit 0",
    "history --json",
    "report",
)


def synthetic_run(real: Result, number: int) -> Result:
    assert real.sources is not None
    rng, text = random.Random(number), f"{real.sources.bundle}# {number}\n"
    samples = tuple(rng.gauss(12, 0.3) for _ in range(100))
    return replace(
        real,
        file=f"kernel_{number % 100}.py",
        source_sha256=f"{number:064x}",
        sources=Sources({"kernel.py": text}, text),
        benchmarks=tuple(replace(each, samples_us=samples) for each in real.benchmarks),
        score_us=statistics.fmean(samples),
    )


def run_unseen(command: str) -> None:
    program = [sys.executable, "-m", "popcorn_kit", *command.split()]
    subprocess.run(program, stdout=subprocess.DEVNULL, check=True)


def open_in_chromium(page: Path) -> None:
    """Start a browser, lay the page out, and paint its first screen."""
    flags = "--headless --disable-gpu --disable-background-networking --no-proxy-server"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    paths = f"--user-data-dir={page.parent / 'browser'}", f"--screenshot={page}.png", page.as_uri()
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    subprocess.run(["chromium", *flags.split(), offline, *paths], capture_output=True, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POPCORN_KIT_HOME"] = folder
        real = check(scaffold(find_problem("histogram_v2"), "torch", Path(folder, "kernel.py"))[0])
        actions: dict[str, Callable[[], object]] = {
            f"pk {command}": partial(run_unseen, command) for command in COMMANDS
        }
        if shutil.which("chromium"):
            Path(folder, "empty.html").write_text("")
            for page in (Path(folder, "empty.html"), Path(folder, "report.html")):
                actions[f"Chromium's start, with {page.name}"] = partial(open_in_chromium, page)
        actions["Recording a run"] = partial(record, "check", synthetic_run(real, 0))
        for start, size in zip((0, *SIZES), SIZES, strict=False):
            with writing() as database:
                for number in range(start, size):
                    insert(database, "check", synthetic_run(real, number))
            print(f"{size:,} runs, {store_path().stat().st_size / 1e6:.0f} MB")
            for name, action in actions.items():
                print(f"  {name:45} {median_seconds(action):.3f} s", flush=True)


if __name__ == "__main__":
    main()
