"""`pk submissions` and its subcommands."""

import sys
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import JsonOption, WaitOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.cli.shared.exit_codes import exit_on_refusal
from popcorn_kit.errors import KitError
from popcorn_kit.model.job import DEFAULT_WAIT
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import say

app = typer.Typer(rich_markup_mode=None)
IdArgument = Annotated[
    int, typer.Argument(metavar="ID", min=0, max=2**63 - 1, help="An id from `pk submissions`.")
]


@app.callback(invoke_without_command=True)
def submissions(
    context: typer.Context,
    board: Annotated[str | None, typer.Option(metavar="NAME", help="Only this board.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000)] = 20,
    json: JsonOption = False,
) -> None:
    """List your submissions on the server, the newest first; or show, follow or delete one."""
    if context.invoked_subcommand:
        context.obj = json  # --json may come before the subcommand
        return
    from popcorn_kit.cli.shared.job_tracker import stored_submissions
    from popcorn_kit.leaderboard import connect
    from popcorn_kit.render.boards import listed_json, show_submissions

    with exit_on_refusal(json):
        client = connect()
        found = client.submissions(board, limit)
        if board and not found:  # a misspelt name also gives an empty list, so look the board up
            found = client.submissions(client.board(board).name, limit)
    runs = {each.job.id: each.run for each in stored_submissions(client.url)}
    rows = [listed_json(each, runs.get(each.id)) for each in found]
    if json:
        print(document(submissions=rows))
    elif rows:
        show_submissions(out, rows)
    else:
        say(out, "The server has no such submission of yours. `pk submit` makes one.")


@app.command()
def show(context: typer.Context, number: IdArgument, json: JsonOption = False) -> None:
    """Show a submission's current state. The exit code is its verdict."""
    follow(context, number, 0, json)


@app.command()
def follow(
    context: typer.Context,
    number: IdArgument,
    wait: WaitOption = DEFAULT_WAIT,
    json: JsonOption = False,
) -> None:
    """Wait for a submission to end, and show it."""
    from popcorn_kit.cli.shared.job_tracker import JobTracker, stored_submissions
    from popcorn_kit.leaderboard import connect
    from popcorn_kit.submit import follow, look_up

    json = json or context.obj
    with exit_on_refusal(json):
        client = connect()
        stored = {each.job.id: each.job for each in stored_submissions(client.url)}.get(number)
        job = look_up(client, number, stored.mode if stored else None)
        if stored and stored.mode == "profile" and stored.is_settled:
            job = stored  # the server does not keep profiles
        JobTracker(None, json, job=job).follow(lambda observe: follow(client, job, wait, observe))


@app.command()
def delete(
    context: typer.Context,
    number: IdArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    json: JsonOption = False,
) -> None:
    """Delete a submission from the server, and so from the ranking."""
    from popcorn_kit.leaderboard import NoAnswerError, connect

    json = json or context.obj
    with exit_on_refusal(json):
        client = connect()
        if not yes and (json or not sys.stdin.isatty()):
            raise KitError(f"Deleting submission {number} cannot be undone. Confirm with --yes.")
        if not yes:
            typer.confirm(f"Delete submission {number} permanently?", abort=True)
        try:
            client.delete(number)
        except NoAnswerError as error:
            raise KitError(f"{error} `pk submissions` shows whether it is gone.") from None
    if json:
        print(document(deleted=number))
    else:
        say(out, f"Deleted submission {number}.")
