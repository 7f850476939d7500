"""`pk bench`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    CaseOption,
    DeviceOption,
    ExactOption,
    ForceOption,
    JsonOption,
    NoteOption,
    OnOption,
    PathsArgument,
    ProblemOption,
    TimeoutOption,
)
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import DEFAULT_TIMEOUT, Options


def bench(
    paths: PathsArgument,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Skip torch.compile.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write Markdown.")
    ] = None,
    force: ForceOption = False,
    exact: ExactOption = False,
    case: CaseOption = None,
    note: NoteOption = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Time every benchmark case, beside PyTorch and the hardware's floor."""
    json = json or brief
    from popcorn_kit.bench import Result, bench
    from popcorn_kit.cli.shared.each_file import run_each_file
    from popcorn_kit.cli.shared.exports import Exports
    from popcorn_kit.cli.shared.recording import Recorder
    from popcorn_kit.render.benchmark_tables import as_csv, as_markdown

    exports = Exports([(csv, ".csv", as_csv), (markdown, ".md", as_markdown)], force)
    options = Options(problem, device, timeout, build="exact" if exact else "quick", on=on)

    def run(path: Path, context: RunContext) -> Result:
        return bench(path, options, with_compile=not no_compile, cases=case or (), context=context)

    recorder = Recorder("bench", note, json, brief)
    raise typer.Exit(run_each_file(recorder, paths, run, problem, export=exports.write))
