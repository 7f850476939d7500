"""The checks before an upload, the cheapest first."""

import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from popcorn_kit.base.cuda.gpus import canonical_gpu, cards_of
from popcorn_kit.base.files import require_writable
from popcorn_kit.commands.pack import destination_notes, with_canonical_header
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.sampling.samples import time_scored
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import Client, RefusedError, connect
from popcorn_kit.leaderboard.drift import drift
from popcorn_kit.leaderboard.replies import Board
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.job import DEFAULT_WAIT, MODES, UPLOAD_NAME
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.rules import apply_rules
from popcorn_kit.source.submission import Submission, read_submission

# This machine's clock may be ahead, so close to a deadline the server decides.
_CLOCK_ERROR = timedelta(hours=1)
_UNCHECKED = Finding("check-skipped", "--no-check: it was not run here.", "not-run", official=True)


@dataclass(frozen=True)
class Order:
    """The options of `pk submit`."""

    mode: str = "test"
    gpu: str | None = None
    name: str = UPLOAD_NAME
    check: bool = True
    logs: bool = False
    wait_s: float = DEFAULT_WAIT
    output: Path | None = None  # a new folder for profiles
    case: str | None = None  # what to profile: one benchmark case or `all`; by default, the last
    kernel: str | None = None  # a regular expression for the names of the kernels to profile
    launches: int | None = None  # how many launches to profile; by default, the first 10

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise KitError(f"--mode must be one of {', '.join(MODES)}, not {self.mode!r}.")
        name = self.name
        if not (
            name.endswith(".py") and name.isprintable() and "/" not in name and len(name) < 200
        ):
            raise KitError(f"--name must be a plain file name that ends in .py, not {name!r}.")
        if self.logs and self.mode == "leaderboard":
            raise KitError("A ranked run has no logs. Use --logs with --mode benchmark.")
        if self.output and self.mode != "profile":
            raise KitError("-o names the folder for profiles, so it needs --mode profile.")
        if self.case and self.mode != "profile":
            raise KitError("The server runs every case, except with --mode profile. Drop --case.")
        if (self.kernel, self.launches) != (None, None) and self.mode != "profile":
            raise KitError("--kernel and --launches need --mode profile.")
        if self.kernel == "" or (self.launches is not None and self.launches < 1):
            raise KitError("--kernel needs a pattern, and --launches a number from 1 up.")

    @property
    def is_attached(self) -> bool:
        """Whether the job runs over the server's event stream instead of being queued and polled.

        Only the stream carries profiles, and an older server's logs. Only a queued job survives a
        lost connection.
        """
        return self.logs or self.mode in ("test", "profile")


@dataclass(frozen=True)
class Ready:
    """Everything that `send` needs for the upload."""

    client: Client
    order: Order
    packed: Submission
    board: Board
    gpu: str
    latest_id: int  # the id of the user's previous submission, or 0
    benchmark: int | None = None  # the index of the one case to profile


@dataclass(frozen=True)
class Prepared:
    result: Result  # of the local check
    ready: Ready | None = None  # None if the local check blocks the upload
    notes: tuple[str, ...] = ()
    drift: tuple[str, ...] = ()  # how the live board differs from the problem that was checked


def prepare(
    path: str | Path, options: Options | None = None, order: Order | None = None
) -> Prepared:
    """Pack and check the file, and ask the server about the board. Nothing is uploaded."""
    path = Path(path)
    options, order = replace(options or Options(), build="exact"), order or Order()
    submission = read_submission(path, options.problem)
    problem = submission.problem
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
        options.progress,
    )
    is_stopped = not submission.is_whole or (submission.flaw and order.check)
    if is_stopped or any(_blocks_upload(finding, order) for finding in static):
        return Prepared(result_of(Log(submission, options, static)))

    options.progress(f"asking the server about {problem.board}")
    client = connect()
    # This request also reveals a stale login before the long check starts.
    latest_id = max((each.id for each in client.submissions(limit=1)), default=0)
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
        checked = evaluate(packed, options, time_scored if is_timed else None)
        # Record the source without the new header, so that it matches the runs of `pk check`.
        result = replace(checked, source_sha256=submission.sha256, sources=submission.kept_sources)
    else:
        result = result_of(Log(submission, options, [*static, _UNCHECKED]))
    # Also after a failure, which an outdated checker may have caused.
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
