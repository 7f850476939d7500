"""Past runs in the terminal."""

from collections.abc import Container, Mapping, Sequence
from datetime import datetime

from rich.console import Console

from popcorn_kit.history import Recorded, Run, Sent, Summary
from popcorn_kit.history.sources import marked_lines
from popcorn_kit.history.timings import Timing
from popcorn_kit.model.findings import PASS_OR_PARTIAL
from popcorn_kit.model.result import Environment
from popcorn_kit.render.changes import difference_text, own_text, show_slower
from popcorn_kit.render.comparison import show_comparison
from popcorn_kit.render.jobs import sent_json
from popcorn_kit.render.profile import show_profile
from popcorn_kit.render.results import show_result
from popcorn_kit.render.text import micros, one_line, say, table

_NOTE_WIDTH = 80
_DIFF_STYLES = {"added": "green", "removed": "red", "hunk": "cyan"}


def show_runs(
    console: Console,
    runs: Sequence[Summary],
    total: int,
    sent: Mapping[int, Sent],
    kernel_times: Mapping[int, float],
    server_bests: Container[int] = (),
) -> None:
    """Print a table of runs, with the server's columns if any of them was submitted."""
    has_notes = any(run.note for run in runs)

    def row(run: Summary) -> list[str]:
        cells = [local_time(run.time), run.kind, run.problem, run.gpu or "-", run.verdict]
        server = _server_cells(sent.get(run.id), server_bests) if sent else []
        note = [(run.note or "")[:_NOTE_WIDTH]] if has_notes else []
        kernel = [_score(kernel_times.get(run.id))] if kernel_times else []
        return [str(run.id), *cells, _score(run.score_us), *kernel, *server, run.path, *note]

    heading = ["run", "time", "command", "problem", "device", "verdict", "score, µs"]
    heading += ["kernel, µs"] if kernel_times else []
    heading += ["server, µs", "submission", "file"] if sent else ["file"]
    heading += ["note"] if has_notes else []
    left = [n for n, name in enumerate(heading) if n and not name.endswith("µs")]
    table(console, [heading, *map(row, runs)], indent=0, left=left)
    if total > len(runs):
        say(console, (f"Showing {len(runs):,} of {total:,}. --limit 0 lists all.", "dim"))


def show_server_bests(console: Console, bests: Sequence[Timing]) -> None:
    """Print the best scores on the server, which rank apart from local times."""

    def row(best: Timing) -> list[str]:
        run, series = best.run, best.series
        place = [series.problem, series.gpu, series.phase or "", micros(best.score_us)]
        number = str((best.job and best.job.id) or "-")
        note = (run.note or "")[:_NOTE_WIDTH]
        return [str(run.id), local_time(run.time), *place, number, run.path, note]

    heading = [
        "run",
        "time",
        "problem",
        "server's GPU",
        "phase",
        "server, µs",
        "submission",
        "file",
    ]
    heading.append("note" if any(best.run.note for best in bests) else "")
    table(console, [heading, *map(row, bests)], indent=0, left=(1, 2, 3, 4, 7, 8))


def listed_run_json(
    run: Summary,
    sent: Mapping[int, Sent],
    kernel_us: float | None = None,
    server_best: Timing | None = None,
) -> dict[str, object]:
    fields = {**run_json(run), "submission": sent_json(sent[run.id]) if run.id in sent else None}
    fields["kernel_us"] = kernel_us
    if server_best:
        series = server_best.series
        place = {"server": series.server, "gpu": series.gpu, "phase": series.phase}
        fields["server_best"] = {**place, "score_us": server_best.score_us}
    return fields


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
    if change := recorded.change:
        show_slower(console, change.hidden_losses, change.before.run.id)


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


def _server_cells(sent: Sent | None, bests: Container[int]) -> list[str]:
    if sent is None:
        return ["-", "-"]
    job = sent.job
    number = "" if job.id is None else f"{job.id}: "
    best = ", the best" if sent.run.id in bests else ""
    return [_score(job.score_us), f"{number}{job.mode} on {job.gpu}, {job.verdict}{best}"]


def _standing(recorded: Recorded) -> str:
    run, change = recorded.run, recorded.to_best
    if run.verdict not in PASS_OR_PARTIAL or run.score_us is None:
        return ""
    if recorded.wrong:
        return f", which does not rank: the same source failed in run {recorded.wrong.id}"
    if change is None:
        return ", the first score on this device, and so the best"
    score, best = change.score, change.before.run
    origin = "the same source" if score.is_same_source else one_line(best.file)
    best_text = f"{micros(score.before_us)} µs in run {best.id} ({origin})"
    if score.is_hosts:
        best_text += f"; {own_text(score)}"
    if score.is_faster:
        return f", a new best: {difference_text(score.value)} {best_text}"
    if score.within_noise and not (score.is_same_source or score.is_hosts):
        best_text += ", which is within the noise; `pk compare` can tell if it is real"
    return f", {difference_text(score.value)} the best, {best_text}"
