"""The server's lists: boards, rankings and submissions."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from rich.console import Console

from popcorn_kit.base.paths import program
from popcorn_kit.history import Summary
from popcorn_kit.leaderboard.replies import Board, Rank, SubmissionSummary
from popcorn_kit.pull import Pulled
from popcorn_kit.rank import Ranking
from popcorn_kit.render.history import best_run_json, local_time
from popcorn_kit.render.text import counted, micros, one_line, say, table


def board_json(board: Board) -> dict[str, Any]:
    return {
        "name": board.name,
        "deadline": _iso(board.deadline),
        "ended": board.has_ended,
        "closed": board.is_closed,
        "gpus": board.gpu_types,
        "ranking_by": board.ranking_by,
    }


def show_boards(console: Console, boards: Sequence[Board]) -> None:
    def row(board: Board) -> list[str]:
        access = "by invitation" if board.is_closed else "open"
        state = "ended" if board.has_ended else access
        deadline = f"{board.deadline:%Y-%m-%d %H:%M}" if board.deadline else "-"
        return [board.name, state, deadline, board.ranking_by or "-", " ".join(board.gpu_types)]

    heading = ["board", "state", "deadline, UTC", "score", "GPUs"]
    table(console, [heading, *map(row, boards)], indent=0, left=range(5))


def ranking_json(ranking: Ranking, limit: int | None) -> dict[str, Any]:
    local = ranking.local and {**best_run_json(ranking.local), "rank": ranking.local_rank}
    return {
        "gpu": ranking.gpu,
        "total": len(ranking.entries),
        "entries": list(map(_entry_json, ranking.entries[:limit])),
        "own": ranking.own and _entry_json(ranking.own),
        "local": local,
    }


def show_ranking(console: Console, board: Board, ranking: Ranking, limit: int | None) -> None:
    entries, own = ranking.entries, ranking.own
    say(console, (f"{board.name} on {ranking.gpu}", "bold"), f"  {counted(len(entries), 'user')}")

    def row(entry: Rank) -> list[str]:
        user = f"{entry.user_name or entry.user_id or '-'}{' (you)' if entry is own else ''}"
        time = _local_time_or_dash(_iso(entry.submission_time))
        score = micros(entry.submission_score * 1e6)
        return [str(entry.rank), score, user, time, entry.submission_name]

    shown = entries[:limit]
    if own and own not in shown:
        shown += (own,)
    if shown:
        heading = ["rank", "score, µs", "user", "time", "file"]
        table(console, [heading, *map(row, shown)], indent=2, left=(2, 3, 4))
    if (local := ranking.local) and local.score_us:
        say(
            console,
            f"Your best local time, {micros(local.score_us)} µs, would be ",
            (f"rank {ranking.local_rank}", "bold"),
            f" (run {local.id}, {one_line(local.file)}, on {local.gpu}).",
            indent=2,
        )


def pulled_json(pulled: Pulled) -> dict[str, Any]:
    return {
        "board": pulled.board.name,
        "problem": pulled.problem.name,
        "folder": str(pulled.folder),
        "files": list(map(str, pulled.changed)),
        "built_in": pulled.built_in,
        "drift": pulled.drift,
        "news": pulled.news,
    }


def show_pulled(console: Console, pulled: Pulled) -> None:
    name, written = pulled.problem.name, counted(len(pulled.changed), "file")
    state = f"Wrote {written}" if pulled.changed else "Nothing has changed"
    say(console, f"{state}: {pulled.folder} is the problem {name}.")
    differing = {
        "The problem that you had before": pulled.news,
        f"The built-in {pulled.built_in}": pulled.drift,
    }
    for which, differences in differing.items():
        if differences:
            say(console, (f"{which} differs from the board:", "bold yellow"))
        for difference in differences:
            say(console, difference, indent=2)
    if pulled.built_in and not pulled.drift:
        say(console, f"The built-in {pulled.built_in} has the board's cases, scoring and checker.")
    if pulled.built_in:
        choice = f"--problem {name} selects the pulled one."
        say(console, f"A file's header still selects the built-in problem. {choice}")
    if pulled.news or pulled.drift:
        command = [*program(), "check", "FILE", "--problem", name]
        say(console, "Check your files by the board's own rules: ", (shlex.join(command), "cyan"))
    else:
        say(console, "Next: ", (shlex.join([*program(), "problems", name]), "cyan"))


def listed_json(listed: SubmissionSummary, run: Summary | None) -> dict[str, Any]:
    scored = next((run for run in listed.runs if run.score is not None), None)
    return {
        "id": listed.id,
        "board": listed.leaderboard_name,
        "name": listed.file_name,
        "time": _iso(listed.submission_time),
        "done": listed.done,
        "gpu": scored and scored.gpu_type,
        "score_us": scored and (scored.score or 0) * 1e6,
        "run": run and run.id,
        "file": run and run.file,
    }


def show_submissions(console: Console, submissions: Sequence[dict[str, Any]]) -> None:
    def row(each: dict[str, Any]) -> list[str]:
        is_ranked = each["score_us"] is not None
        progress = "ended" if each["done"] else "not ended"
        state = "ranked" if is_ranked else progress
        score = micros(each["score_us"]) if is_ranked else "-"
        cells = [_local_time_or_dash(each["time"]), each["board"], state, each["gpu"] or "-", score]
        return [str(each["id"]), *cells, str(each["run"] or "-"), each["file"] or each["name"]]

    heading = ["id", "time", "board", "state", "GPU", "score, µs", "run", "file"]
    table(console, [heading, *map(row, submissions)], indent=0, left=(1, 2, 3, 4, 7))
    say(console, ("An ended job may have failed: see `pk submissions show ID`.", "dim"))


def _entry_json(entry: Rank) -> dict[str, Any]:
    return {
        "rank": entry.rank,
        "user": entry.user_name,
        "score_us": entry.submission_score * 1e6,
        "id": entry.submission_id,
        "name": entry.submission_name,
        "time": _iso(entry.submission_time),
    }


def _iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _local_time_or_dash(time: str | None) -> str:
    return local_time(time) if time else "-"
