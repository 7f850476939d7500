"""Submit a file: `prepare` packs and checks it, and `send` uploads it and follows the job."""

import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from popcorn_kit.base.cuda.gpus import canonical_gpu, cards_of
from popcorn_kit.base.files import require_writable
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.timing.samples import time_scored
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import Client, RefusedError, connect
from popcorn_kit.leaderboard.drift import drift
from popcorn_kit.leaderboard.order import Order, Ready
from popcorn_kit.leaderboard.polling import follow, look_up
from popcorn_kit.leaderboard.replies import Board
from popcorn_kit.leaderboard.upload import send
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.execbench import SITE
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.job import Job
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.pack import destination_notes, with_canonical_header
from popcorn_kit.source.rules import apply_rules
from popcorn_kit.source.submission import Submission, read_submission

__all__ = [
    "Job",
    "Options",
    "Order",
    "Prepared",
    "Ready",
    "Result",
    "RunContext",
    "follow",
    "look_up",
    "prepare",
    "send",
]

# This machine's clock may be ahead, so close to a deadline the server decides.
_CLOCK_ERROR = timedelta(hours=1)
_UNCHECKED = Finding("check-skipped", "--no-check: it was not run here.", "not-run", official=True)


@dataclass(frozen=True)
class Prepared:
    result: Result  # of the local check
    ready: Ready | None = None  # None if the local check blocks the upload
    notes: tuple[str, ...] = ()
    drift: tuple[str, ...] = ()  # how the live board differs from the problem that was checked


def prepare(
    path: str | Path,
    options: Options | None = None,
    order: Order | None = None,
    *,
    context: RunContext | None = None,
) -> Prepared:
    """Pack and check the file, and ask the server about the board. Nothing is uploaded."""
    path = Path(path)
    options, order = replace(options or Options(), build="exact"), order or Order()
    context = context or RunContext()
    submission = read_submission(path, options.problem)
    problem = submission.problem
    if problem.execbench:
        raise KitError(
            f"{SITE} takes uploads only on its site. `pk pack` writes the file for that."
        )
    if not problem.board:
        raise KitError(f"{problem.name} has no leaderboard. `pk boards` lists those that exist.")
    if order.output and os.path.lexists(order.output):
        raise KitError(f"{order.output} already exists. Name a new folder with -o.")
    if order.output:
        require_writable(order.output, False, "Name another folder with -o")
    gpu = order.gpu or next(iter(submission.named_gpus), problem.default_gpu)
    likely_gpu = canonical_gpu(gpu) or problem.default_gpu  # until the live board is known
    static = apply_rules(
        submission if submission.is_broken else with_canonical_header(submission, likely_gpu),
        context.progress,
    )
    is_stopped = not submission.is_self_contained or (submission.flaw and order.check)
    if is_stopped or any(_blocks_upload(finding, order) for finding in static):
        return Prepared(result_of(Log(submission, options, context, static)))

    context.progress(f"asking the server about {problem.board}")
    client = connect()
    # This request also reveals a stale login before the long check starts.
    latest_id = client.latest_id()
    board = _open_board(client, problem.board)
    packed = with_canonical_header(submission, gpu := board.gpu(gpu))
    if order.mode == "profile" and board.task.multi_gpu and cards_of([gpu]):
        raise KitError(
            "The server cannot profile a board that runs on several GPUs. Use --mode benchmark."
        )
    benchmark = _case_to_profile(submission, order, board)
    if order.check:
        # An evaluator's timing takes minutes, and test mode gives no server time to compare with.
        is_timed = order.mode != "test" or not problem.evaluator
        checked = evaluate(packed, options, context, time_scored if is_timed else None)
        # Record the source without the new header, so that it matches the runs of `pk check`.
        result = replace(checked, source_sha256=submission.sha256, sources=submission.kept_sources)
    else:
        result = result_of(Log(submission, options, context, [*static, _UNCHECKED]))
    # Report drift after a failure too, since an outdated checker may have caused it.
    differences = tuple(drift(problem, board))
    outdated = (_drift_note(board, differences),) if differences else ()
    if order.check and result.verdict == "fail":
        return Prepared(result, None, outdated, differences)
    ready = Ready(client, order, packed, board, gpu, latest_id, benchmark)
    return Prepared(result, ready, (*_notes(submission, order, board, gpu), *outdated), differences)


def _blocks_upload(finding: Finding, order: Order) -> bool:
    if order.check:
        return finding.effect == "fail"
    # The server skips kernelguard in test mode. In other modes, a hit stays on the user's account.
    refused = ("too-large", "banned-word", "header-rejected")
    return finding.code in refused or (finding.code == "kernelguard" and order.mode != "test")


def _open_board(client: Client, name: str) -> Board:
    board = client.board(name)
    if board.deadline and board.deadline < datetime.now(UTC) - _CLOCK_ERROR:
        day = f"{board.deadline:%Y-%m-%d}"
        raise RefusedError(f"{board.name} has ended, on {day}, for tests too. See `pk boards`.")
    return board


def _case_to_profile(submission: Submission, order: Order, board: Board) -> int | None:
    """An index into the live board's benchmarks, or None for all of them."""
    cases = board.task.benchmarks
    if order.mode != "profile" or not cases or (order.case or "").lower() == "all":
        return None
    if order.case is None:
        return len(cases) - 1
    wanted = submission.problem.matching(order.case)
    matching = [index for index, case in enumerate(cases) if case in wanted]
    if len(matching) != 1:
        raise KitError(
            f"{order.case!r} matches {len(matching)} of the board's benchmark cases. Name one, or "
            f"`all`. `pk problems {board.name}` lists them."
        )
    return matching[0]


def _notes(submission: Submission, order: Order, board: Board, gpu: str) -> tuple[str, ...]:
    named = (each.values[:1] for each in submission.directives if each.key == "leaderboard")
    others = {name for names in named for name in names if name.lower() != board.name.lower()}
    notes = [f"The header names {name}, but this goes to {board.name}." for name in others]
    notes += destination_notes(submission, gpu, order.gpu)
    harness = "".join(board.task.files.values()).lower()
    if order.mode == "profile" and cards_of([gpu]) and harness and "nvtx" not in harness:
        notes.append("Its evaluator marks no NVTX range, so the server's profiles will be empty.")
    return tuple(notes)


def _drift_note(board: Board, differences: tuple[str, ...]) -> str:
    more = f" (and {len(differences) - 1} more)" if len(differences) > 1 else ""
    return (
        f"The board may judge differently from the check here: {differences[0]}{more}. "
        f"Run `pk pull {board.name}`, and then the check that it suggests."
    )
