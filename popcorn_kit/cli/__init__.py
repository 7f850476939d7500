"""The command line: parse, call, render, exit.

Each command imports its implementation inside its function, so that `pk --help` starts quickly.
"""

import sys
from typing import Annotated

import typer

from popcorn_kit import __version__
from popcorn_kit.cli import (
    asm,
    bench,
    boards,
    check,
    compare,
    diff,
    doctor,
    history,
    join,
    login,
    new,
    pack,
    problems,
    profile,
    pull,
    rank,
    report,
    submissions,
    submit,
    target,
    tune,
)
from popcorn_kit.cli.shared.console import show_error
from popcorn_kit.cli.shared.exit_codes import UNUSABLE
from popcorn_kit.cli.shared.interrupts import ctrl_c_never_lost
from popcorn_kit.cli.shared.streams import checked_stdout, optional_stderr
from popcorn_kit.errors import KitError, unusable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    new.new,
    check.check,
    diff.diff,
    bench.bench,
    compare.compare,
    profile.profile,
    asm.asm,
    tune.tune,
    pack.pack,
    submit.submit,
    login.login,
    boards.boards,
    rank.rank,
    pull.pull,
    join.join,
    report.report,
    target.target,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(problems.app, name="problems")
app.add_typer(submissions.app, name="submissions")
app.add_typer(history.app, name="history")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"popcorn-kit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Scaffold, check, diff, time, tune, pack and submit kernels for GPU MODE.

    Exit codes: 0 passed, 1 failed, 2 unusable input, 3 could not be run here.
    """


def main() -> None:
    with optional_stderr():
        try:
            with checked_stdout():
                _run()
        except KitError as error:  # stdout itself has failed
            show_error(error)
            sys.exit(UNUSABLE)


def _run() -> None:
    try:
        with ctrl_c_never_lost():
            app()
    except (KitError, OSError) as error:
        show_error(unusable(error), "--json" in sys.argv)
        sys.exit(UNUSABLE)
