"""A job's result on the server, in the terminal and as JSON."""

from typing import Any

from rich.console import Console

from popcorn_kit.history import Sent
from popcorn_kit.model.job import Job, Phase
from popcorn_kit.render.text import block, counted, micros, say, table

_COLOURS = {"pass": "green", "fail": "red", "refused": "red", "unsent": "red"}


def show_job(console: Console, job: Job, sent: Sent | None = None) -> None:
    title = "submission" if job.id is None else f"submission {job.id}"
    where = f" on {job.gpu}" if job.gpu else ""
    mode = f", {job.mode} mode" if job.mode else ""
    say(console, (title, "bold"), f"  {job.board}{where}{mode}")
    for phase in job.phases:
        _show_phase(console, phase)
    if job.score_us is not None:
        unranked = "" if job.mode == "leaderboard" else ", unranked"
        _line(console, "score", f"{micros(job.score_us)} µs{unranked}")
        if sent and (local := sent.local) and local.score_us:
            ratio = f"; the server took {sent.ratio:.2f}× that" if sent.ratio else ""
            where = f"on {local.gpu} in run {local.id}"
            _line(console, "local", f"{micros(local.score_us)} µs {where}{ratio}")
    if job.rank:
        _line(console, "rank", f"{job.rank} of {job.ranked}")
    for file in job.files:
        _line(console, "file", file)
    for note in job.notes:
        _line(console, "note", note)
    verdict = job.verdict, f"bold {_COLOURS.get(job.verdict, 'yellow')}"
    say(console, ("server   ", "bold"), verdict, f": {job.reason}" if job.reason else "", indent=2)


def sent_json(sent: Sent) -> dict[str, Any]:
    """Return the short form of a submission, as `pk history --json` lists it."""
    names = "id", "board", "gpu", "mode", "verdict", "score_us", "rank", "upload_sha256"
    local = {
        "run": sent.run.id,
        "local_us": sent.local and sent.local.score_us,
        "ratio": sent.ratio,
    }
    return {name: getattr(sent.job, name) for name in names} | local


def _line(console: Console, label: str, text: str) -> None:
    say(console, (f"{label:9}", "bold"), text, indent=2)


def _show_phase(console: Console, phase: Phase) -> None:
    name = f"{'secret ' if phase.secret else ''}{phase.name} run"
    phase_status = ("passed", "green") if phase.passed else ("failed", "red")
    cases = f", {counted(len(phase.cases), 'case')}" if phase.cases else ""
    say(console, (name, "bold"), " ", phase_status, cases, indent=2)
    timed = [case for case in phase.cases if case.mean_us is not None]
    for case in phase.cases:
        if case.mean_us is None:
            status = f"{case.status:4}", _COLOURS.get(case.status, "yellow")
            say(console, status, f"  {case.spec}", indent=4)
        if case.message:
            block(console, case.message, indent=10)
    if timed:
        times = [(c.mean_us, c.error_us, c.best_us, c.worst_us) for c in timed]
        cells = [["-" if time is None else micros(time) for time in row] for row in times]
        rows = [[case.spec, *row] for case, row in zip(timed, cells, strict=True)]
        table(console, [["case", "mean, µs", "error", "best", "worst"], *rows], indent=4)
    if phase.remarks and not phase.passed:
        block(console, "\n".join(phase.remarks), indent=10)
    for label, text in (("stdout", phase.stdout), ("stderr", phase.stderr)):
        if text.strip():
            say(console, (label, "bold"), indent=4)
            block(console, text.strip("\n"), indent=6, style="" if not phase.passed else "dim")
