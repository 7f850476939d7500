"""Submitting, and asking after submissions. Each imports its use case late."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli import common
from popcorn_kit.cli.common import (
    DeviceOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
    out,
)
from popcorn_kit.cli.service import talking
from popcorn_kit.errors import KitError
from popcorn_kit.jobs import DEFAULT_WAIT, MODES, UPLOAD_NAME
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import document, result_json
from popcorn_kit.render.text import say

app = typer.Typer(rich_markup_mode=None)
IdArgument = Annotated[
    int, typer.Argument(metavar="ID", min=0, max=2**63 - 1, help="From the list.")
]
WaitOption = Annotated[
    float, typer.Option(metavar="S", min=0, help="Stop following after this. The job goes on.")
]


def submit(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    mode: Annotated[
        str, typer.Option(metavar="|".join(MODES), help="What the server does.")
    ] = "test",
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="Default: from the header.")
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not run it here.")] = False,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME.py", help="For the public ranking.")
    ] = UPLOAD_NAME,
    logs: Annotated[bool, typer.Option("--logs", help="Get a benchmark's output too.")] = False,
    wait: WaitOption = DEFAULT_WAIT,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder for the profiles.")
    ] = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Pack, check, upload to the leaderboard, and follow the job."""
    from popcorn_kit.cli.remembering import remember
    from popcorn_kit.cli.tracking import Tracker
    from popcorn_kit.render.results import show_findings, show_result
    from popcorn_kit.service import NoAnswerError
    from popcorn_kit.submit import Order, prepare, send

    order = Order(mode.lower(), gpu, name, not no_check, logs, wait, output)
    with talking(json), common.progress() as progress:
        try:
            prepared = prepare(file, Options(problem, device, timeout, progress, on=on), order)
        except (KeyboardInterrupt, NoAnswerError):  # which would leave room for doubt
            say(common.err, "Nothing was submitted.")
            raise
    result, ready = prepared.result, prepared.ready
    if not json:
        (show_result if result.environment else show_findings)(out, result)
    for note in prepared.notes:
        common.warn(note)
    run = next((each.run.id for each in remember("submit", result)), None)
    local = {"results": [result_json(result)]}
    if ready is None:
        if json:
            print(document(verdict="fail", submission=None, run=run, next=None, **local))
        else:
            say(out, ("Nothing was submitted.", "bold red"), " Mend the errors above first.")
        raise typer.Exit(common.FAILED)
    with talking(json):
        Tracker(run, json, local, order.is_attached).conclude(lambda observe: send(ready, observe))


@app.callback(invoke_without_command=True)
def submissions(
    context: typer.Context,
    board: Annotated[str | None, typer.Option(metavar="NAME", help="Only this board.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000)] = 20,
    json: JsonOption = False,
) -> None:
    """List your submissions on the server, the newest first; or show, follow or delete one."""
    if context.invoked_subcommand:
        context.obj = json  # it may stand before the subcommand
        return
    from popcorn_kit.cli.tracking import submitted
    from popcorn_kit.render.boards import listed_json, show_submissions
    from popcorn_kit.service import connect

    with talking(json):
        client = connect()
        found = client.submissions(board, limit)
        if board and not found:  # which is also the answer to a misspelt name
            found = client.submissions(client.board(board).name, limit)
    runs = {each.job.id: each.run for each in submitted(client.url)}
    rows = [listed_json(each, runs.get(each.id)) for each in found]
    if json:
        print(document(submissions=rows))
    elif rows:
        show_submissions(out, rows)
    else:
        say(out, "The server has no such submission of yours. `pk submit` makes one.")


@app.command()
def show(context: typer.Context, number: IdArgument, json: JsonOption = False) -> None:
    """Show what has come of one so far. The exit code is its verdict."""
    follow(context, number, 0, json)


@app.command()
def follow(
    context: typer.Context,
    number: IdArgument,
    wait: WaitOption = DEFAULT_WAIT,
    json: JsonOption = False,
) -> None:
    """Wait for one to end, and show it."""
    from popcorn_kit.cli.tracking import Tracker, submitted
    from popcorn_kit.service import connect
    from popcorn_kit.submit import follow, look_up

    json = json or context.obj
    with talking(json):
        client = connect()
        modes = {each.job.id: each.job.mode for each in submitted(client.url)}
        job = look_up(client, number, modes.get(number))
        Tracker(None, json, job=job).conclude(lambda observe: follow(client, job, wait, observe))


@app.command()
def delete(
    context: typer.Context,
    number: IdArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    json: JsonOption = False,
) -> None:
    """Delete one from the server, and so from the ranking."""
    from popcorn_kit.service import NoAnswerError, connect

    json = json or context.obj
    with talking(json):
        client = connect()
        if not yes and (json or not sys.stdin.isatty()):
            raise KitError(f"Deleting submission {number} cannot be undone. Confirm with --yes.")
        if not yes:
            typer.confirm(f"Delete submission {number} for good?", abort=True)
        try:
            client.delete(number)
        except NoAnswerError as error:
            raise KitError(f"{error} `pk submissions` shows whether it is gone.") from None
    if json:
        print(document(deleted=number))
    else:
        say(out, f"Deleted submission {number}.")
