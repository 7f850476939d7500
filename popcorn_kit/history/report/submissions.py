"""The server's submissions, which the report shows beside their local times."""

from dataclasses import dataclass

from popcorn_kit.history import Filter, History, Sent, StoreError


@dataclass(frozen=True)
class ServerSubmissions:
    sent: tuple[Sent, ...] = ()  # the newest first
    left_out: int = 0
    unreadable: str = ""  # the error, if the history could not be read


def server_submissions(history: History, chosen: Filter, limit: int) -> ServerSubmissions:
    """Return the `limit` latest submissions, plus the best for each board and GPU, however old."""
    try:
        sent = history.sent(chosen)
    except StoreError as error:
        return ServerSubmissions(unreadable=str(error))
    ranked = [each for each in sent if each.job.mode == "leaderboard" and each.job.score_us]
    ranked.sort(key=lambda each: -(each.job.score_us or 0))
    best = {(each.job.board, each.job.gpu): each.run.id for each in ranked}.values()
    shown = tuple(each for n, each in enumerate(sent) if n < limit or each.run.id in best)
    return ServerSubmissions(shown, len(sent) - len(shown))
