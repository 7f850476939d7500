"""`pk new`."""

from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import ForceOption, GpuOption, JsonOption, OutputOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.options import Options
from popcorn_kit.render.json_view import document, problem_json
from popcorn_kit.render.text import say


def new(
    problem: Annotated[str, typer.Argument(help="A problem's name, from `pk problems`.")],
    lang: Annotated[
        str, typer.Option(metavar="NAME", help="torch, triton, cuda, cute or helion.")
    ] = "torch",
    output: OutputOption = None,
    gpu: GpuOption = None,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Write a submission that already passes."""
    from popcorn_kit.scaffold import scaffold
    from popcorn_kit.source.problem import find_problem, problem_of_board

    chosen = find_problem(problem)
    files = scaffold(chosen, lang, output, gpu, force)
    if json:
        print(
            document(
                files=list(map(str, files)),
                problem=chosen.name,
                board=chosen.board,
                deadline=problem_json(chosen)["deadline"],
            )
        )
        return
    say(out, f"Wrote {' and '.join(map(str, files))}.")
    if not (chosen.board or chosen.execbench):
        say(out, f"{chosen.name} has no leaderboard: it is for local practice only.")
    if chosen.tolerance_note:
        say(out, chosen.tolerance_note)
    if chosen.has_ended:
        say(out, f"Its board is closed: the deadline was {chosen.deadline:%Y-%m-%d}.")
    header_finds_problem = problem_of_board(chosen.header_name) == chosen
    options = Options(None if header_finds_problem else problem)
    say(out, "Next: ", (options.command("check", files[0]), "cyan"))
