"""`pk tune`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from popcorn_kit.base.paths import program
from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    CardOption,
    DeviceOption,
    ForceOption,
    HeatmapOption,
    JsonOption,
    NoteOption,
    ProblemOption,
    TargetsOption,
    TimeoutOption,
    resolve_target,
    split_names,
)
from popcorn_kit.cli.shared.console import err, out, print_json, progress_display, show_error, warn
from popcorn_kit.cli.shared.exit_codes import (
    FAILED,
    INTERRUPTED,
    NOT_RUN,
    PASSED,
    UNUSABLE,
    exit_code,
    interruptible,
)
from popcorn_kit.cli.shared.recording import Recorder, recorded_json
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import verdict_of
from popcorn_kit.options import DEFAULT_BUDGET, DEFAULT_ROUNDS, DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import say

if TYPE_CHECKING:
    from popcorn_kit.engine.tuning.output import Destination
    from popcorn_kit.history.journal import Journal
    from popcorn_kit.model.tuning import Tuning
    from popcorn_kit.tune import Plan, Tuned


def tune(
    file: Annotated[Path, typer.Argument(help="A submission with %RANGE% or %CHOICE% comments.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the knobs and count the variants.")
    ] = False,
    budget: Annotated[
        float,
        typer.Option(
            metavar="S", help="Seconds for the search, not counting the base or the final round."
        ),
    ] = DEFAULT_BUDGET,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Try at most this many variants.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to write the winner: a file or a folder."),
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Write the winner into the submission.")
    ] = False,
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="Only the cases that match, or `all`. May be repeated."),
    ] = None,
    weighted: Annotated[
        bool, typer.Option("--weighted", help="Tune for CCCL's weighted speedup over sizes.")
    ] = False,
    per_case: Annotated[
        bool,
        typer.Option("--per-case", help="Find a winner for each case, and write them as one file."),
    ] = False,
    heatmap: HeatmapOption = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Also write every trial as CSV.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Parallel builds for each device.")
    ] = None,
    rounds: Annotated[
        int, typer.Option(metavar="N", help="How many fresh processes time each finalist.")
    ] = DEFAULT_ROUNDS,
    no_final: Annotated[
        bool,
        typer.Option("--no-final", help="Skip the final round: show times, but pick no winner."),
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Reuse no earlier trial.")] = False,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Random seed for the order of the trials.")
    ] = 0,
    official: Annotated[
        bool, typer.Option("--official", help="Require only the official check to pass.")
    ] = False,
    gpu: CardOption = None,
    force: ForceOption = False,
    note: NoteOption = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: TargetsOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Search a submission's knobs, checking every variant, and write the winner.

    With no GPU, rule out the variants that do not build or are wrong.
    """
    json = json or brief
    if dry_run:
        _dry_run(file, problem, split_names(heatmap), json)
        return
    from popcorn_kit.cli.shared.exports import Exports
    from popcorn_kit.engine.tuning.output import Destination
    from popcorn_kit.history.journal import Journal
    from popcorn_kit.render.tuning_data import tuning_csv
    from popcorn_kit.source.submission import read_submission
    from popcorn_kit.tune import InterruptedSearch, Plan, tune

    knobs = split_names(heatmap)
    if no_final and (output or in_place):
        raise KitError("--no-final leaves no winner to write. Drop it, or drop -o and --in-place.")
    plan = Plan(
        budget, trials, jobs, case or (), weighted, rounds, official, seed, knobs, not no_final, gpu
    )
    journal = Journal(not fresh, lambda error: warn(f"This search cannot resume. {error}"))
    first, others = (on[0], tuple(on[1:])) if on else (None, ())
    options = Options(problem, device, timeout, on=resolve_target(first), more_targets=others)
    recorder = Recorder("tune", note, json, brief)
    if per_case:
        if in_place or csv:
            raise KitError("--per-case writes one new file. Drop --in-place and --csv.")
        raise typer.Exit(_tune_per_case(file, output, options, plan, journal, force, recorder))
    exports = Exports([(csv, ".csv", tuning_csv)], force)
    destination = Destination(output, in_place, force)
    destination.require_usable(read_submission(file, problem))
    with interruptible(json), progress_display() as progress:
        try:
            tuned = tune(file, options, plan, journal, context=RunContext(progress))
            tuning, status = tuned.tuning, _exit_code(tuned.tuning, official)
        except InterruptedSearch as interrupted:
            tuned = None
            tuning, status = interrupted.tuning, INTERRUPTED
    files, errors = _write_winner(destination, tuned)
    if tuned and tuning.trials:
        errors += exports.write(tuning)
    _show(tuning, files, errors, recorder)
    raise typer.Exit(UNUSABLE if errors else status)


def _tune_per_case(
    file: Path,
    output: Path | None,
    options: Options,
    plan: "Plan",
    journal: "Journal",
    force: bool,
    recorder: Recorder,
) -> int:
    from popcorn_kit.render.tuning import show_per_case, show_tuning
    from popcorn_kit.render.tuning_data import tuning_json
    from popcorn_kit.tune import tune_per_case

    json = recorder.json
    runs: list[int] = []

    def record(tuning: "Tuning") -> None:
        runs.extend(each.run.id for each in recorder.record(tuning))

    with interruptible(json), progress_display() as progress:
        context = RunContext(progress)
        tuned = tune_per_case(
            file, output, options, plan, journal, force=force, observe=record, context=context
        )
    result, files = tuned.result, [str(tuned.output)] if tuned.output else []
    recorded = replace(recorder, kind="check").record_and_show(result) if result else None
    if not json:
        for tuning in tuned.tunings:
            if tuning.screened_for or (result is None and tuning is tuned.tunings[-1]):
                show_tuning(out, tuning)
        show_per_case(out, tuned.tunings)
    if json:
        results = [recorded_json(result, recorded)] if result else []
        searches = list(map(tuning_json, tuned.tunings))
        print_json(
            recorder.brief, per_case=searches, results=results, files=files, runs=runs, errors=[]
        )
    else:
        say(out, f"Wrote {files[0]}." if files else "No file was written.")
    if result is None:
        return _exit_code(tuned.tunings[-1], plan.official_only)
    return exit_code([result.gate(plan.official_only)])


def _dry_run(file: Path, problem: str | None, heatmap: list[str], json: bool) -> None:
    from popcorn_kit.engine.tuning.heatmaps import named_knobs
    from popcorn_kit.render.tuning import show_survey
    from popcorn_kit.render.tuning_data import survey_json
    from popcorn_kit.tune import survey

    template = survey(file, problem)
    named_knobs(template.space.knobs, heatmap)  # raises if --heatmap is invalid
    if json:
        print(document(**survey_json(template)))
    else:
        show_survey(out, template)


def _exit_code(tuning: "Tuning", official_only: bool) -> int:
    if tuning.best or tuning.is_final_left_out:
        return PASSED
    if tuning.screened_for:
        return FAILED if tuning.is_hopeless else NOT_RUN
    verdicts = [tuning.result.gate(official_only), verdict_of(tuning.findings)]
    verdicts += ["not-run" if trial.status == "not-run" else "fail" for trial in tuning.trials]
    return exit_code(verdicts) or FAILED


def _write_winner(
    destination: "Destination", tuned: "Tuned | None"
) -> tuple[list[Path], list[str]]:
    """Return the files written and any errors, so that a failed write cannot hide the results."""
    try:
        return destination.write(tuned) if tuned else [], []
    except (KitError, OSError) as error:
        return [], [str(unusable(error))]


def _show(tuning: "Tuning", files: list[Path], errors: list[str], recorder: Recorder) -> None:
    from popcorn_kit.render.tuning import show_tuning
    from popcorn_kit.render.tuning_data import tuning_json

    json, runs = recorder.json, recorder.record_and_announce(tuning)
    if not json:
        show_tuning(out, tuning)
    for error in errors:
        show_error(error)
    if json:
        print_json(
            recorder.brief,
            **tuning_json(tuning),
            files=list(map(str, files)),
            runs=runs,
            errors=errors,
        )
    elif files:
        say(out, f"Wrote {' and '.join(map(str, files))}.")
    elif tuning.best and tuning.best.speedup and runs:
        restore = shlex.join([*program(), "history", "restore", str(runs[0])])
        say(err, "No file was written. To write the winner: ", (restore, "cyan"))
