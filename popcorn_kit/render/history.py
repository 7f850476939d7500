"""Past runs in the terminal."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from rich.console import Console

from popcorn_kit.history import Recorded, Run, Sent, Summary
from popcorn_kit.history.sources import marked_lines
from popcorn_kit.model.findings import PASS_OR_PARTIAL
from popcorn_kit.model.result import Environment
from popcorn_kit.model.stats import RUN_TO_RUN_NOISE
from popcorn_kit.render.comparison import show_comparison
from popcorn_kit.render.profile import show_profile
from popcorn_kit.render.results import show_result
from popcorn_kit.render.text import micros, one_line, say, table

_NOTE_WIDTH = 80
_DIFF_STYLES = {"added": "green", "removed": "red", "hunk": "cyan"}


def show_runs(
    console: Console, runs: Sequence[Summary], total: int, sent: Mapping[int, Sent]
) -> None:
    """Print a table of runs, with the server's columns if any of them was submitted."""
    has_notes = any(run.note for run in runs)

    def row(run: Summary) -> list[str]:
        cells = [local_time(run.time), run.kind, run.problem, run.gpu or "-", run.verdict]
        server = _server_cells(sent.get(run.id)) if sent else []
        note = [(run.note or "")[:_NOTE_WIDTH]] if has_notes else []
        return [str(run.id), *cells, _score(run.score_us), *server, run.path, *note]

    heading = ["run", "time", "command", "problem", "device", "verdict", "score, µs"]
    heading += ["server, µs", "submission", "file"] if sent else ["file"]
    heading += ["note"] if has_notes else []
    left = (1, 2, 3, 4, 5, *((8, 9, 10) if sent else (7, 8)))
    table(console, [heading, *map(row, runs)], indent=0, left=left)
    if total > len(runs):
        say(console, (f"Showing {len(runs):,} of {total:,}. --limit 0 lists all.", "dim"))


def run_json(run: Summary) -> dict[str, object]:
    return {name: value for name, value in run._asdict().items() if name != "score_basis"}


def best_run_json(run: Summary) -> dict[str, object]:
    """A run that another is measured against."""
    return {name: value for name, value in run_json(run).items() if name not in ("path", "note")}


def show_run(console: Console, run: Run, heatmap: Sequence[str]) -> None:
    summary, result = run.summary, run.result
    say(console, (f"run {summary.id}", "bold"), f"  pk {summary.kind}, {local_time(summary.time)}")
    if summary.note:
        say(console, ("note     ", "bold"), one_line(summary.note), indent=2)
    if run.comparison:
        show_comparison(console, run.comparison)
    elif run.tuning:
        from popcorn_kit.render.tuning import show_tuning

        show_tuning(console, run.tuning, heatmap)
    elif run.profile:
        show_profile(console, run.profile)
    else:
        show_result(console, result, all_cases=summary.kind == "bench")
    if result.environment:
        say(console, ("machine  ", "bold"), machine(result.environment), indent=2)
    files = ", ".join(result.sources.files) if result.sources else "not kept"
    say(
        console,
        ("source   ", "bold"),
        f"{one_line(files)} ({summary.source_sha256[:12]})",
        indent=2,
    )


def show_standing(console: Console, recorded: Recorded) -> None:
    """Print a new run's number, and how its score compares with the best earlier run."""
    say(console, ("history  ", "bold"), f"run {recorded.run.id}{_standing(recorded)}", indent=2)


def show_diff(console: Console, diff: str) -> None:
    for kind, line in marked_lines(diff):
        say(console, (line, _DIFF_STYLES.get(kind, "")))


def local_time(time: str) -> str:
    return datetime.fromisoformat(time).astimezone().isoformat(" ", "minutes")[:16]


def machine(environment: Environment) -> str:
    """Describe the device and the software versions in one line."""
    versions = {
        "driver": environment.driver,
        "torch": environment.torch,
        "nvcc": environment.nvcc,
        "Python": environment.python,
    }
    size = [f"{environment.multiprocessors} SMs"] if environment.multiprocessors else []
    known = [f"{name} {version}" for name, version in versions.items() if version]
    return ", ".join([environment.name, *size, *known])


def _score(score_us: float | None) -> str:
    return "-" if score_us is None else micros(score_us)


def _server_cells(sent: Sent | None) -> list[str]:
    if sent is None:
        return ["-", "-"]
    job = sent.job
    number = "" if job.id is None else f"{job.id}: "
    return [_score(job.score_us), f"{number}{job.mode} on {job.gpu}, {job.verdict}"]


def _standing(recorded: Recorded) -> str:
    run, best = recorded.run, recorded.best
    if run.verdict not in PASS_OR_PARTIAL or run.score_us is None:
        return ""
    if recorded.wrong:
        return f", which does not rank: the same source failed in run {recorded.wrong.id}"
    if best is None or best.score_us is None:
        return ", the first score on this device, and so the best"
    is_same = best.source_sha256 == run.source_sha256
    origin = "the same source" if is_same else one_line(best.file)
    best_text = f"{micros(best.score_us)} µs in run {best.id} ({origin})"
    ratio = run.score_us / best.score_us
    if abs(ratio - 1) < RUN_TO_RUN_NOISE and not is_same:
        best_text += "; `pk compare` can tell if that is real"
    if round(ratio, 3) == 1:
        return f", level with the best, {best_text}"
    if ratio < 1:
        return f", a new best: {1 - ratio:.1%} less than {best_text}"
    change = f"{ratio - 1:.1%} more than" if ratio < 2 else f"{ratio:.1f}×"
    return f", {change} the best, {best_text}"
