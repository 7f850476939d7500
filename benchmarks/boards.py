"""A whole `pk check` after a one-line edit, beside the board's own eval.py on the same edit.

    python -m benchmarks.boards REFERENCE_KERNELS/problems [NAME[=FILE] ...] [--results FILE.json]

The submission is the board's reference, unless a file is named. Each row starts with empty caches,
and has three steps:

    cold       the file's first check
    edit       a check after a line is added to its first kernel, which changes no result
    evaluator  eval.py's test and leaderboard phases on the edited file, with the builds that the
               edit has left valid

With --results, the steps that the file already holds are not run again. --watch instead times edits
of the CUDA starter through `pk check --watch`.
"""

import argparse
import ast
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import loop
from benchmarks.commands import pk, workspace
from popcorn_kit import catalog
from popcorn_kit.engine.evaluator.logs import ResultLog, case_line
from popcorn_kit.model.stats import RANKINGS, logged_us
from popcorn_kit.scaffold import scaffold
from popcorn_kit.source.problem import Problem, find_problem
from popcorn_kit.source.submission import read_submission

Row = dict[str, Any]
STEPS = ("cold", "edit", "evaluator")
REFERENCE = "from reference import ref_kernel as custom_kernel\n"
HEADINGS = "File | Cold | After an edit | eval.py | Speedup | Score over eval.py's | Verdict"


def edit(file: Path) -> None:
    """Add a line to the first CUDA kernel, or else the first Triton kernel, or else the file."""
    text = file.read_text()
    if "__global__" in text:
        loop.edit(file)
        return
    lines = text.splitlines(keepends=True)
    for node in ast.parse(text).body:
        if (
            isinstance(node, ast.FunctionDef)
            and "triton.jit" in ast.unparse(node).partition("def ")[0]
        ):
            last = node.body[-1]
            lines.insert(last.lineno - 1, " " * last.col_offset + "tl.static_assert(1 < 2)\n")
            break
    else:
        lines.append("EDITED = True\n")
    file.write_text("".join(lines))


def timed_check(file: Path, problem: Problem, flags: list[str]) -> Row:
    started = time.monotonic()
    arguments = "check", str(file), "--problem", str(problem.location), *flags
    (result,) = pk(*arguments, accepted=(0, 1, 3))["results"]
    return {
        "seconds": time.monotonic() - started,
        "verdict": [result["verdict"], result["official"], result["coverage"]],
        "findings": [(each["code"], each["message"]) for each in result["findings"]],
        "means_us": [each["mean_us"] for each in result["benchmarks"] if each["scored"]],
    }


def _evaluators_place() -> tuple[Path, dict[str, str]]:
    """Its folder and its variables."""
    folder = Path("evaluator").absolute()
    caches = {"TORCH_EXTENSIONS_DIR": str(folder), "TRITON_CACHE_DIR": "../unedited"}
    return folder, os.environ | caches


def prepare_evaluator(original: str, problem: Problem) -> None:
    """Stage the problem, and build the extensions as they are before the edit."""
    folder, variables = _evaluators_place()
    folder.mkdir()
    for name, path in problem.files.items():
        shutil.copy(path, folder / name)
    if "load_inline" in original:
        (folder / "submission.py").write_text(original)
        command = [sys.executable, "submission.py"]
        subprocess.run(command, cwd=folder, env=variables, stdout=sys.stderr, check=True)


def timed_evaluator(file: Path, problem: Problem, limit: float) -> Row:
    """Run the two phases as the server does. After `limit` seconds, keep what has ended."""
    assert problem.evaluator is not None
    folder, variables = _evaluators_place()
    shutil.copy(file, folder / "submission.py")
    started, check = time.monotonic(), "pass"
    log = ResultLog({}, ())
    for mode, specs in (("test", problem.selected(problem.tests)), ("leaderboard", problem.timed)):
        (folder / "cases").write_text("".join(f"{case_line(spec)}\n" for spec in specs))
        command = [sys.executable, problem.evaluator.main, mode, "cases"]
        has_ended = _run_phase(command, folder, variables, started + limit - time.monotonic())
        log = ResultLog.read((folder / "log").read_text(), specs)
        if (check := (log.check or "broke down") if has_ended else "stopped") != "pass":
            break
    means = [logged_us(log.entries.get(f"benchmark.{n}.mean", "")) for n in range(len(log.specs))]
    scored = [us for spec, us in zip(log.specs, means, strict=True) if spec in problem.scored]
    return {"seconds": time.monotonic() - started, "check": check, "means_us": scored}


def _run_phase(command: list[str], folder: Path, variables: dict[str, str], limit: float) -> bool:
    with (folder / "log").open("w") as log:
        environment = variables | {"POPCORN_FD": str(log.fileno())}
        options: Row = {"pass_fds": [log.fileno()], "process_group": 0, "stdout": sys.stderr}
        with subprocess.Popen(command, cwd=folder, env=environment, **options) as process:
            try:
                process.wait(max(limit, 0))
            except subprocess.TimeoutExpired:
                return False
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with its pool
    return True


def measure(
    row: Row, problem: Problem, original: str, arguments: argparse.Namespace
) -> Iterator[None]:
    """Run the missing steps, and yield after each. An edit needs a first check before it."""
    missing = [step for step in arguments.steps if step not in row]
    flags = ["--no-bench"] * (not arguments.bench) + [f"--case={each}" for each in arguments.case]
    os.environ["TRITON_CACHE_DIR"] = str(Path("triton").absolute())
    (file := Path("k.py")).write_text(original)
    evaluates = "evaluator" in missing and problem.evaluator
    with ThreadPoolExecutor(1) as pool:  # torch's own builds take minutes, on two cores
        prepared = pool.submit(prepare_evaluator, original, problem) if evaluates else None
        if "cold" in missing or "edit" in missing:
            row["cold"] = timed_check(file, problem, flags)
            yield
    if Path("triton").exists():
        shutil.copytree("triton", "unedited")
    edit(file)
    if "edit" in missing:
        row["edit"] = timed_check(file, problem, flags)
        yield
    if prepared:
        prepared.result()
        selected = read_submission(file, str(problem.location)).only(arguments.case).problem
        row["evaluator"] = timed_evaluator(file, selected, arguments.limit)
        yield


def cells(row: Row, problem: Problem) -> list[str]:
    cold, edited, theirs = map(row.get, STEPS)
    over = "over " if theirs and theirs["check"] == "stopped" else ""
    found = [f"{step['seconds']:.1f} s" if step else "-" for step in (cold, edited)]
    found.append(f"{over}{theirs['seconds']:.1f} s" if theirs else "-")
    if not (cold and edited):
        return [*found, "-", "-", cold["verdict"][0] if cold else "-"]
    found.append(f"{over}{theirs['seconds'] / edited['seconds']:.1f}" if theirs else "-")
    pairs = [
        pair
        for pair in zip(edited["means_us"], theirs["means_us"] if theirs else (), strict=False)
        if pair[1]
    ]
    if pairs:
        ours, board = map(RANKINGS[problem.ranking_by], zip(*pairs, strict=True))
        part = f" on {len(pairs)} of {len(problem.scored)} cases" * (
            len(pairs) < len(problem.scored)
        )
    found.append(f"{ours / board:.3f}{part}" if pairs else "-")
    verdict = edited["verdict"][0]
    verdict += ", as cold" if edited["verdict"] == cold["verdict"] else ", UNLIKE COLD"
    if theirs and theirs["check"] not in (edited["verdict"][1], "stopped"):
        verdict += f"; eval.py: {theirs['check']}"
    return [*found, verdict]


def watched(problem: Problem) -> str:
    times = loop.watched_edits(*scaffold(problem, "cuda", Path("starter.py")))
    return f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("names", nargs="*", metavar="NAME[=FILE]", help="default: every problem")
    parser.add_argument("--results", type=lambda text: Path(text).absolute())
    parser.add_argument("--steps", type=lambda text: text.split(","), default=STEPS)
    parser.add_argument("--limit", type=float, default=1800, help="seconds for eval.py")
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--no-bench", dest="bench", action="store_false")
    parser.add_argument("--case", action="append", default=[])
    arguments = parser.parse_intermixed_args()
    saved = arguments.results
    rows: dict[str, Row] = json.loads(saved.read_text()) if saved and saved.exists() else {}
    with workspace():
        added = catalog.add(str(arguments.checkout)).problems
        names = arguments.names or [problem.name for problem in added]
        problems = [find_problem(name.partition("=")[0]) for name in names]
    if not arguments.watch:
        print(f"| {HEADINGS} |\n{'|---' * (HEADINGS.count('|') + 1)}|")
    for name, problem in zip(names, problems, strict=True):
        file = Path(given) if (given := name.partition("=")[2]) else None
        original = file.read_text() if file else REFERENCE
        label = f"{problem.name}, {file.name if file else 'the reference'}"
        with workspace():
            if arguments.watch:
                print(f"{problem.name}: {watched(problem)}", flush=True)
                continue
            for _ in measure(rows.setdefault(label, {}), problem, original, arguments):
                if saved:
                    saved.write_text(json.dumps(rows, indent=1))
        print(f"| {label} | {' | '.join(cells(rows[label], problem))} |", flush=True)


if __name__ == "__main__":
    main()
