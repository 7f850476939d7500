"""`pk history` and its subcommands."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    ForceOption,
    GpuFilter,
    HeatmapOption,
    JsonOption,
    ProblemFilter,
    problem_name,
    split_names,
)
from popcorn_kit.cli.shared.console import out, print_json, warn
from popcorn_kit.errors import KitError
from popcorn_kit.options import Options
from popcorn_kit.render.brief import brief_run
from popcorn_kit.render.json_view import comparison_json, document, profile_json, result_json
from popcorn_kit.render.text import one_line, say

if TYPE_CHECKING:
    from popcorn_kit.history import Filter

app = typer.Typer(rich_markup_mode=None)
RunArgument = Annotated[int, typer.Argument(help="A run's number, from `pk history`.")]
FileFilter = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only files with this in their path.")
]
_DEFAULT_LIMIT = 20
_DEFAULT_VERSIONS = 5
_NO_SCORE = (
    "No run that matches has a score. That takes a passing run with the scored cases timed, on a "
    "GPU or by `pk submit --mode benchmark`."
)


@app.callback(invoke_without_command=True)
def history(
    context: typer.Context,
    problem: ProblemFilter = None,
    gpu: GpuFilter = None,
    file: FileFilter = None,
    note: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only runs with this in their note.")
    ] = None,
    verdict: Annotated[str | None, typer.Option(metavar="pass|partial|fail|not-run")] = None,
    command: Annotated[
        str | None, typer.Option(metavar="check|bench|compare|profile|tune|submit")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="2026-01-31, or '2026-01-31 14:00'.")
    ] = None,
    best: Annotated[
        bool,
        typer.Option(
            "--best", help="Only the best run of each problem and GPU, also the server's."
        ),
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=10**9, help="Default: 20, or all with --json."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """List past runs, the newest first; or show, diff or restore them, or compare their cases."""
    if context.invoked_subcommand:
        if any((problem, gpu, file, note, verdict, command, since, best, limit is not None)):
            if context.invoked_subcommand == "cases":
                raise KitError("Write --problem, --gpu, --file or --limit after `cases`.")
            raise KitError(
                f"The filters apply only to the list of runs. `{context.invoked_subcommand}` "
                "takes none."
            )
        context.obj = json  # --json may come before the subcommand
        return
    from popcorn_kit.history import Filter
    from popcorn_kit.history.runs import KINDS, VERDICTS

    verdict = _validated_choice("--verdict", verdict, VERDICTS)
    kind = _validated_choice("--command", command, KINDS)
    chosen = Filter(problem_name(problem), gpu, file, verdict, kind, since and _utc(since), note)
    if best:
        _list_bests(chosen, limit, json)
    else:
        _list_runs(chosen, _DEFAULT_LIMIT if limit is None and not json else limit, json)


def _list_runs(chosen: "Filter", limit: int | None, json: bool) -> None:
    from popcorn_kit.cli.shared.job_tracker import stored_submissions
    from popcorn_kit.history import open_history
    from popcorn_kit.history.submissions import sent_by_run
    from popcorn_kit.history.timings import best_jobs, server_timings
    from popcorn_kit.render.history import listed_run_json, show_runs

    with open_history() as past:
        runs, total = past.runs(chosen, limit), past.count(chosen)
        kernel_times = past.kernel_times(runs)
    stored = stored_submissions()
    sent = sent_by_run(runs, stored)
    if json:
        listing = [listed_run_json(run, sent, kernel_times.get(run.id)) for run in runs]
        print(document(runs=listing, total=total))
    elif runs:
        show_runs(out, runs, total, sent, kernel_times, best_jobs(server_timings(stored)))
    else:
        say(out, "No run matches. `pk check` and the other commands that run a file record them.")


def _list_bests(chosen: "Filter", limit: int | None, json: bool) -> None:
    from popcorn_kit.cli.shared.job_tracker import stored_submissions
    from popcorn_kit.history import open_history
    from popcorn_kit.history.submissions import sent_by_run
    from popcorn_kit.history.timings import best_of_each_series
    from popcorn_kit.render.history import listed_run_json, show_runs, show_server_bests

    stored = stored_submissions()
    with open_history() as past:
        # The slowest come first here, so the fastest run of each key is the one that stays.
        fastest = {run.ranking_key: run for run in reversed(past.ranking(chosen))}
        on_server = best_of_each_series(past.server_timings(chosen)) if stored else []
        kernel_times = past.kernel_times(list(fastest.values()))
    total = len(fastest) + len(on_server)
    runs = list(reversed(fastest.values()))[: limit or None]
    on_server = on_server[: limit - len(runs) if limit else None]
    sent = sent_by_run([*runs, *(each.run for each in on_server)], stored)
    if json:
        listing = [listed_run_json(run, sent, kernel_times.get(run.id)) for run in runs]
        listing += [listed_run_json(each.run, sent, server_best=each) for each in on_server]
        print(document(runs=listing, total=total))
        return
    if runs:
        show_runs(out, runs, len(runs), sent_by_run(runs, stored), kernel_times)
    if on_server:
        say(out, "\n" * bool(runs), ("On the server", "bold"))
        show_server_bests(out, on_server)
    if total > (shown := len(runs) + len(on_server)):
        say(out, (f"Showing {shown:,} of {total:,}. --limit 0 lists all.", "dim"))
    if not total:
        say(out, _NO_SCORE)


@app.command()
def cases(
    context: typer.Context,
    problem: ProblemFilter = None,
    gpu: GpuFilter = None,
    file: FileFilter = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=10**9, help="Recent versions. Default: 5, or all with --json."
        ),
    ] = None,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Show each scored case's time in each version, here and on the server."""
    from popcorn_kit.history import Filter, open_history
    from popcorn_kit.history.case_tables import case_tables
    from popcorn_kit.render.case_tables import case_table_json, show_case_table

    json = json or context.obj
    limit = _DEFAULT_VERSIONS if limit is None and (brief or not json) else limit
    chosen = Filter(problem_name(problem), gpu, file)
    with open_history() as past:
        tables = case_tables([*past.timings(chosen), *past.server_timings(chosen)], limit)
    if json or brief:
        print_json(brief, tables=list(map(case_table_json, tables)))
        return
    for place, table in enumerate(tables):
        if place:
            say(out)
        show_case_table(out, table, limit)
    if not tables:
        say(out, _NO_SCORE)


@app.command()
def show(
    context: typer.Context,
    run: RunArgument,
    heatmap: HeatmapOption = None,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Show one recorded run, and the machine that it ran on."""
    from popcorn_kit.cli.shared.job_tracker import stored_submissions
    from popcorn_kit.history import open_history
    from popcorn_kit.history.changes import server_standing
    from popcorn_kit.history.submissions import sent_by_run
    from popcorn_kit.history.timings import server_timings
    from popcorn_kit.render.history import run_json, show_run
    from popcorn_kit.render.jobs import sent_json, show_job

    with open_history() as past:
        found = past.run(run)
    stored = stored_submissions()
    sent = sent_by_run([found.summary], stored).get(run)
    if not (json or brief or context.obj):
        show_run(out, found, split_names(heatmap))
        if sent:
            show_job(out, sent.job, sent, server_standing(sent.run.id, server_timings(stored)))
        return
    from popcorn_kit.render.tuning_data import tuning_json

    fields = {
        **run_json(found.summary),
        "result": result_json(found.result),
        "sources": found.result.sources and found.result.sources.files,
        "comparison": found.comparison and comparison_json(found.comparison),
        "profile": found.profile and profile_json(found.profile),
        "tuning": found.tuning and tuning_json(found.tuning),
        "submission": sent and asdict(sent.job) | sent_json(sent),
    }
    print(document(runs=[brief_run(fields) if brief else fields]))


@app.command()
def diff(
    context: typer.Context, old: RunArgument, new: RunArgument, json: JsonOption = False
) -> None:
    """Show how the source changed from one run to another."""
    from popcorn_kit.history import open_history
    from popcorn_kit.history.sources import source_diff
    from popcorn_kit.render.history import show_diff

    with open_history() as past:
        text = source_diff(past.run(old), past.run(new))
    if json or context.obj:
        print(document(diff=text))
    elif text:
        show_diff(out, text)
    else:
        say(out, f"Runs {old} and {new} have the same source.")


@app.command()
def restore(
    context: typer.Context,
    run: RunArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .py file, or a folder for the separate files. Default: NAME_runRUN.py here.",
        ),
    ] = None,
    base: Annotated[
        bool, typer.Option("--base", help="For a search, write the untuned file.")
    ] = False,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Write a run's source to a new file in the current folder."""
    from popcorn_kit.history import open_history
    from popcorn_kit.history.sources import restore
    from popcorn_kit.source.problem import problem_named

    with open_history() as past:
        found = past.run(run)
    problem = found.summary.problem
    is_known = json or context.obj or problem_named(problem)  # may ask, so before any write
    files = restore(found, output, force, base)
    if found.tuning and not (found.tuning.best or base):
        warn(f"The search of run {run} has no winner, so this is the untuned file.")
    if json or context.obj:
        print(document(files=list(map(str, files))))
        return
    say(out, f"Wrote {', '.join(map(str, files))}.")
    if output is None:
        original = one_line(found.summary.file)
        say(out, f"It is in {Path.cwd()}. {original} is unchanged; -o names another place.")
    if is_known:
        say(out, "Next: ", (Options(problem).command("check", files[0]), "cyan"))
    else:
        say(out, f"To check it, name the folder of the problem {problem} with --problem.")


def _validated_choice(option: str, given: str | None, choices: tuple[str, ...]) -> str | None:
    if given and given.lower() not in choices:
        raise KitError(f"{option} must be one of {', '.join(choices)}, not {given!r}.")
    return given and given.lower()


def _utc(local: str) -> str:
    try:
        return datetime.fromisoformat(local.strip()).astimezone(UTC).isoformat(timespec="seconds")
    except (ValueError, OverflowError):
        raise KitError(
            f"Write --since like 2026-01-31 or '2026-01-31 14:00', not {local!r}."
        ) from None
