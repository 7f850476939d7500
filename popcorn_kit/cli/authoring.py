"""The commands around a run. Each imports its use case late, to keep --help quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli import common
from popcorn_kit.cli.common import (
    DeviceOption,
    ForceOption,
    GpuOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
    out,
)
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import document, result_json
from popcorn_kit.render.text import say

OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]


def new(
    problem: Annotated[str, typer.Argument(help="See `pk problems`.")],
    lang: Annotated[str, typer.Option(metavar="torch|triton|cuda", help="The language.")] = "torch",
    output: OutputOption = None,
    gpu: GpuOption = None,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Write a submission that already passes."""
    from popcorn_kit.problem import find_problem, problem_of_board
    from popcorn_kit.scaffold import scaffold

    chosen = find_problem(problem)
    files = scaffold(chosen, lang, output, gpu, force)
    if json:
        print(document(files=list(map(str, files)), problem=chosen.name, board=chosen.board))
        return
    say(out, f"Wrote {' and '.join(map(str, files))}.")
    if not chosen.board:
        say(out, f"{chosen.name} has no leaderboard: it is for local practice only.")
    is_told_by_header = problem_of_board(chosen.header_name) == chosen
    say(
        out,
        "Next: ",
        (Options(None if is_told_by_header else problem).command("check", files[0]), "cyan"),
    )


def pack(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    output: OutputOption = None,
    gpu: GpuOption = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Apply the rules only.")] = False,
    site: Annotated[
        str, typer.Option("--format", metavar="popcorn|tensara", help="The site that it is for.")
    ] = "popcorn",
    force: ForceOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Write one uploadable file with its #!POPCORN header, and test it."""
    from popcorn_kit.pack import pack
    from popcorn_kit.render.results import show_findings, show_result

    with common.progress() as progress:
        options = Options(problem, device, timeout, progress, on=on)
        packed = pack(file, output, options, gpu=gpu, check=not no_check, force=force, site=site)
    result = packed.result
    if json:
        fields = result_json(result)
        if not packed.checked and packed.output:  # the rules alone do not make a pass
            fields |= {"verdict": "not-run", "official": "not-run"}
        written = packed.output and str(packed.output)
        print(document(output=written, gpu=packed.gpu, notes=packed.notes, results=[fields]))
    else:
        (show_result if packed.checked else show_findings)(out, result)
        if packed.output:
            tested = packed.checked and result.verdict == "pass"
            board = f"{result.board or result.problem} on {packed.gpu}"
            board = "Tensara" if site.lower() == "tensara" else board
            say(out, f"Wrote {packed.output} for {board}{'' if tested else ', untested'}.")
        else:
            say(out, ("Nothing was written.", "bold red"), " Mend the errors above first.")
        for note in packed.notes:
            say(out, note)
    raise typer.Exit(common.exit_code([result.verdict]))


def doctor(device: DeviceOption = None, on: OnOption = None, json: JsonOption = False) -> None:
    """Say what this machine, or a target, can run, and how to mend what it cannot."""
    from popcorn_kit.doctor import examine
    from popcorn_kit.render.reference import show_health

    health = examine(device, on)
    if json:
        print(document(**asdict(health)))
    else:
        show_health(out, health)
    raise typer.Exit(common.PASSED if health.is_usable else common.NOT_RUN)


def target(
    name: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help="As for --on. `local` undoes it.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show or set where this workspace's commands run."""
    from popcorn_kit.targets.default import default_target, set_default_target

    if name is not None:
        set_default_target(name)
    chosen = default_target() or "local"
    if json:
        print(document(target=chosen))
    else:
        where = "this machine" if chosen == "local" else f"{chosen}. `pk doctor` tries it"
        say(out, f"Commands in this workspace run on {where}.")
