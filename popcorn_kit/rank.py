"""A live board's ranking, and where the user's best local time would stand in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from popcorn_kit.errors import KitError
from popcorn_kit.history import Summary, open_history
from popcorn_kit.leaderboard import Client, connect
from popcorn_kit.leaderboard.drift import as_problem
from popcorn_kit.leaderboard.replies import Board, Rank
from popcorn_kit.model.job import is_model
from popcorn_kit.source.problem import problem_named


@dataclass(frozen=True)
class Ranking:
    gpu: str
    entries: tuple[Rank, ...]
    own: Rank | None
    local: Summary | None  # the best run with the board's scoring, on this model of GPU

    @property
    def local_rank(self) -> int | None:
        """The best local time's rank, not counting the user's entry, which it would replace."""
        if not (self.local and (score_us := self.local.score_us)):
            return None
        others = (entry for entry in self.entries if entry is not self.own)
        return 1 + sum(entry.submission_score * 1e6 < score_us for entry in others)


def rank(
    name: str, gpu: str | None = None, warn: Callable[[str], None] = lambda message: None
) -> tuple[Board, list[Ranking]]:
    """Return the board, and its ranking on `gpu` or else on each of its GPUs."""
    client = connect(needs_login=False)
    board = client.board(name)
    gpus = [board.gpu(gpu)] if gpu else board.gpu_types
    user, runs = _user_id(client, board, warn), _local_runs(board, warn)
    # Read a public board anonymously: the server refuses a stale id even where it needs none.
    reader = client if board.is_closed else client.as_user(None)

    def ranking(gpu: str) -> Ranking:
        entries = tuple(reader.ranking(board.name, gpu))
        own = next((entry for entry in entries if entry.is_by(user)), None)
        on_this_gpu = (run for run in runs if is_model(run.gpu, gpu))
        best = min(on_this_gpu, key=lambda run: run.score_us or 0, default=None)
        return Ranking(gpu, entries, own, best)

    return board, list(map(ranking, gpus))


def _user_id(client: Client, board: Board, warn: Callable[[str], None]) -> int | str | None:
    """Read the user's id from their latest submission, since the API has no route for it."""
    try:
        latest = client.submissions(board.name, 1) if client.transport.cli_id else []
        return next((client.submission(each.id).user_id for each in latest), None)
    except KitError as error:
        warn(f"Your own entry is not marked. {error}")
        return None


def _local_runs(board: Board, warn: Callable[[str], None]) -> Sequence[Summary]:
    """Return the ranked runs of local problems for this board that score the same cases."""
    basis = as_problem(board).score_basis
    try:
        with open_history() as history:
            runs = [
                run for run in history.ranking() if replace(run.score_basis, revision="") == basis
            ]
        problems = filter(None, map(problem_named, {run.problem for run in runs}))
        local = [each for each in problems if each.board == board.name]
    except KitError as error:
        warn(f"Your local times are left out. {error}")
        return []
    current = {(each.name, each.score_basis) for each in local}
    # An old run may have no revision.
    current |= {(name, basis) for name in (board.name, *(each.name for each in local))}
    return [run for run in runs if (run.problem, run.score_basis) in current]
