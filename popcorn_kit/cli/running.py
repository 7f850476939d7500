"""The commands that run submissions. Each imports its use case late, to keep --help quick."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli import common
from popcorn_kit.cli.common import (
    DeviceOption,
    ForceOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
    out,
)
from popcorn_kit.errors import KitError
from popcorn_kit.files import require_free, write_whole
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.records import Result
from popcorn_kit.render import results as view
from popcorn_kit.render.json_view import document, partial_result_json
from popcorn_kit.render.text import counted, percent, say

Paths = Annotated[list[Path], typer.Argument(help="Submissions, or folders of them.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Build as the server does: no cache and no shortcuts.")
]


def check(
    paths: Paths,
    official: Annotated[
        bool, typer.Option("--official", help="Exit by the official verdict alone.")
    ] = False,
    no_bench: Annotated[bool, typer.Option("--no-bench", help="Skip the timing.")] = False,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Also run compute-sanitizer.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Check again on every save.")] = False,
    exact: ExactOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Apply the server's rules, check the results, and time the scored case."""
    from popcorn_kit.check import check

    run = partial(check, bench=not no_bench, sanitize=sanitize, official_only=official)
    options = Options(problem, device, timeout, build="exact" if exact else "quick", on=on)
    if watch:
        from popcorn_kit.cli.watching import watch_until_stopped
        from popcorn_kit.submission import find_submissions

        _usable(paths, problem)  # a named file must be usable; one in a folder may become so
        watch_until_stopped(find_submissions(paths, problem), run, options, json)
    raise typer.Exit(_run_each("check", paths, run, options, json, official))


def bench(
    paths: Paths,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Skip torch.compile.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write Markdown.")
    ] = None,
    force: ForceOption = False,
    exact: ExactOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Time every benchmark case, beside PyTorch and the hardware's floor."""
    from popcorn_kit.bench import bench
    from popcorn_kit.cli.exporting import Exports
    from popcorn_kit.render.export import as_csv, as_markdown

    exports = Exports([(csv, ".csv", as_csv), (markdown, ".md", as_markdown)], force)
    run = partial(bench, with_compile=not no_compile)
    options = Options(problem, device, timeout, build="exact" if exact else "quick", on=on)
    raise typer.Exit(_run_each("bench", paths, run, options, json, export=exports.write))


def diff(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    case: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="'size: 48; seed: 1', or scored. Default: search."),
    ] = None,
    png: Annotated[
        Path | None, typer.Option("--png", "-o", help="Where to save the error map.")
    ] = None,
    force: ForceOption = False,
    exact: ExactOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Show where and how the output differs from the reference."""
    from popcorn_kit.diff import diff

    if png and png.suffix.lower() != ".png":
        raise KitError(f"The error map is a PNG, so {png.name!r} must end in .png.")
    if png:
        require_free(png, force)
    options = Options(problem, device, timeout, build="exact" if exact else "quick", on=on)
    result, interrupted = _attempt(lambda path, given: diff(path, case, given), file, options)
    saved = _save_map(result, png)
    if json:
        print(document(results=[partial_result_json(result)], png=saved and str(saved)))
    else:
        view.show_heading(out, result)
        view.show_findings(out, result, with_maps=True)
        if saved:
            say(out, f"The error map is in {saved}", indent=2)
        elif result.verdict == "pass" and (
            result.tolerance_used is not None or not result.findings
        ):
            used = result.tolerance_used
            margin = "" if used is None else f", using at most {percent(used)} of the tolerance"
            say(out, f"No difference on {counted(result.cases_run, 'case')}{margin}.", indent=2)
    raise typer.Exit(common.INTERRUPTED if interrupted else common.exit_code([result.verdict]))


def _save_map(result: Result, png: Path | None) -> Path | None:
    mapped = [f.difference for f in result.findings if f.difference and f.difference.map]
    if not mapped:
        return None
    from popcorn_kit.paths import make_state_folder
    from popcorn_kit.render.picture import error_map_png

    png = png or make_state_folder() / "diffs" / f"{result.problem}-{Path(result.file).stem}.png"
    write_whole(png, error_map_png(mapped[0], result.problem))
    return png


def _attempt(
    run: Callable[[Path, Options], Result], path: Path, options: Options
) -> tuple[Result, bool]:
    """The result, and whether Ctrl-C cut it short."""
    from popcorn_kit.check import InterruptedRun

    try:
        with common.progress() as progress:
            return run(path, replace(options, progress=progress)), False
    except InterruptedRun as interruption:
        return interruption.result, True


def _usable(paths: list[Path], problem: str | None) -> tuple[list[Path], list[str]]:
    """The submissions that can be checked, and what is wrong with the others."""
    from popcorn_kit.submission import find_submissions, read_submission

    files, errors = [], []
    for file in find_submissions(paths, problem):
        try:
            read_submission(file, problem)
            files.append(file)
        except KitError as error:
            # One that was named is reported at once. One in a folder does not hold up the rest.
            if file in paths:
                raise
            errors.append(str(error))
    return files, errors


def _run_each(
    kind: str,
    paths: list[Path],
    run: Callable[[Path, Options], Result],
    options: Options,
    json: bool,
    official_only: bool = False,
    export: Callable[[list[Result]], list[str]] = lambda results: [],
) -> int:
    """Returns the exit code."""
    from popcorn_kit.cli.remembering import conclude, recorded_json

    files, errors = _usable(paths, options.problem)
    results, recorded, interrupted = [], [], False
    for file in files:
        result, interrupted = _attempt(run, file, options)
        results.append(result)
        recorded.append(conclude(kind, result, json, is_complete=not interrupted))
        if len(files) > 1 and not json:
            out.print()
        if interrupted:
            break
    errors += export(results)
    if json:
        print(document(results=list(map(recorded_json, results, recorded)), errors=errors))
    elif len(files) > 1:
        view.show_summary(out, results, official_only)
    verdicts = (result.gate(official_only) for result in results)
    status = common.exit_code(verdicts)
    for message in errors:
        common.show_error(message)
        status = status if status == common.FAILED else common.UNUSABLE
    return common.INTERRUPTED if interrupted else status
