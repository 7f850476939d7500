"""Asking after a submission until it has ended."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import Client, NoAnswerError, RefusedError
from popcorn_kit.leaderboard.replies import Board, Detail
from popcorn_kit.leaderboard.verdicts import from_detail
from popcorn_kit.model.job import Job
from popcorn_kit.model.stats import RANKINGS

Observer: TypeAlias = Callable[[Job], None]
_LOST_POLLS = 8  # in a row, each with its own retries


def look_up(client: Client, number: int, mode: str | None = None) -> Job:
    """What the server tells of any submission. Without `mode`, its runs must tell which it was."""
    detail = client.submission(number)
    digest = "" if detail.code is None else hashlib.sha256(detail.code.encode()).hexdigest()
    job = Job(client.url, detail.leaderboard_name, None, mode, digest, number)
    return _read(client, job, detail)


def follow(
    client: Client,
    job: Job,
    wait_s: float,
    observe: Observer = lambda job: None,
    board: Board | None = None,
) -> Job:
    """It is still `pending` after `wait_s`, and `unknown` if the server stops telling."""
    start, lost = time.monotonic(), 0
    deadline = start + wait_s
    while job.id is not None and not job.is_settled and time.monotonic() < deadline:
        client.pace.rest(start, deadline)
        try:
            job, lost = _read(client, job, client.submission(job.id), board), 0
        except (NoAnswerError, RefusedError) as error:
            lost += 1
            if lost == _LOST_POLLS or isinstance(error, RefusedError):
                return replace(job, verdict="unknown", reason=str(error))
            job = replace(job, reason="no answer; asking again")
        observe(job)
    return job


def with_estimate(job: Job, board: Board) -> Job:
    """The server gives no score in benchmark mode, but the board's rule does."""
    means = [case.mean_us or 0 for phase in job.phases for case in phase.cases]
    combine = RANKINGS.get(board.ranking_by or "")
    if (job.mode, job.verdict) == ("benchmark", "pass") and combine and means and all(means):
        return replace(job, score_us=combine(means))
    return job


def _read(client: Client, job: Job, detail: Detail, board: Board | None = None) -> Job:
    job = from_detail(job, detail)
    try:
        if (job.mode, job.verdict) == ("leaderboard", "pass"):
            return _with_rank(client, job, detail.user_id)
        if (job.mode, job.verdict) == ("benchmark", "pass"):
            return with_estimate(job, board or client.board(job.board))
    except KitError as error:  # the verdict is proven without it
        return _noted(job, f"The board could not be read. {error}")
    return job


def _with_rank(client: Client, job: Job, user: int | str | None) -> Job:
    ranking = client.ranking(job.board, job.gpu or "")
    best = next((e for e in ranking if e.submission_id == job.id or e.is_by(user)), None)
    if best is None:
        return _noted(job, f"The ranking does not list you yet. See `pk rank {job.board}`.")
    if best.submission_id == job.id:
        return replace(job, rank=best.rank, ranked=len(ranking))
    return _noted(
        job,
        f"Your best is still submission {best.submission_id}, "
        f"with {best.submission_score * 1e6:,.2f} µs, at rank {best.rank} of {len(ranking)}.",
    )


def _noted(job: Job, note: str) -> Job:
    return replace(job, notes=(*job.notes, note))
