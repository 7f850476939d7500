"""The server's routes. A read is tried a few times, and anything else once."""

import difflib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import replies
from popcorn_kit.leaderboard.account import saved_id, server_url
from popcorn_kit.leaderboard.events import events
from popcorn_kit.leaderboard.failures import NoAnswerError, RefusedError, failure
from popcorn_kit.leaderboard.replies import Board, Detail, Listed, Rank, Shape, parse
from popcorn_kit.leaderboard.transport import Transport

_PAGE = 100  # the most that the server lists at once
_MAX_EVENT_BYTES = 512 << 20


@dataclass(frozen=True)
class Upload:
    board: str
    gpu: str
    mode: str
    name: str
    text: str

    @property
    def path(self) -> str:
        return _path(self.board, self.gpu, self.mode)

    @property
    def files(self) -> dict[str, tuple[str, bytes]]:
        return {"file": (self.name, self.text.encode())}


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport, self.url, self.pace = transport, transport.url, transport.pace

    def as_user(self, cli_id: str | None) -> "Client":
        return Client(Transport(self.url, cli_id, self.pace))

    def begin_login(self, provider: str) -> str:
        return self._get(replies.NewLogin, "/auth/init", provider=provider).state

    def boards(self) -> list[Board]:
        return self.as_user(None)._get(list[Board], "/leaderboards")

    def board(self, name: str) -> Board:
        """In any letter case. A closed one only for those who have joined it."""
        boards = self.boards()
        by_name = {each.name.lower(): each for each in boards} | {b.name: b for b in boards}
        board = by_name.get(name) or by_name.get(name.lower())
        if board is None:
            close = difflib.get_close_matches(name.lower(), [each.name for each in boards])
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise KitError(f"The server has no board {name!r}.{hint} `pk boards` lists them.")
        if board.is_closed:
            self._get(list[str], _path("gpus", board.name))
        return board

    def ranking(self, board: str, gpu: str) -> list[Rank]:
        """Each user's best entry, the fastest first."""
        return self._get(list[Rank], _path("submissions", board, gpu))

    def submissions(self, board: str | None = None, limit: int = _PAGE) -> list[Listed]:
        """The newest first."""
        found: dict[int, Listed] = {}
        for offset in range(0, limit, _PAGE):
            size, before = min(limit - offset, _PAGE), len(found)
            query = {"leaderboard": board, "limit": size, "offset": offset or None}
            page = self._get(list[Listed], "/user/submissions", **query)
            found |= {each.id: each for each in page}  # a new one shifts the pages
            if len(page) < size or len(found) == before:
                break
        return list(found.values())[:limit]

    def submission(self, number: int) -> Detail:
        return self._get(Detail, f"/user/submissions/{number}")

    def delete(self, number: int) -> None:
        parse(replies.Done, self.transport.exchange("DELETE", f"/user/submissions/{number}"))

    def join(self, code: str) -> tuple[str, ...]:
        body = self.transport.exchange("POST", "/user/join", json={"code": code})
        return parse(replies.Done, body).leaderboards

    def enqueue(self, upload: Upload) -> replies.Accepted:
        """The job goes on without the client."""
        body = self.transport.exchange("POST", f"/submission{upload.path}", files=upload.files)
        return parse(replies.Accepted, body)

    def run(self, upload: Upload, seconds: float, on_status: Callable[[], None]) -> replies.Full:
        """By the event route, which alone carries logs, and on which leaving cancels the job."""
        pieces = self.transport.pieces(
            "POST", upload.path, seconds, _MAX_EVENT_BYTES, files=upload.files
        )
        for name, sent in events(pieces):
            data = self.transport.without_id(sent)
            if name == "result":
                return parse(replies.ResultEvent, data).results[0]
            if name == "error":
                error = parse(replies.ErrorEvent, data)
                words = ": ".join(filter(None, (error.detail, error.raw_error)))
                if error.status_code < 500:
                    raise failure(error.status_code, words)
                return replies.Full(False, {}, words)
            on_status()
        raise NoAnswerError("The server's reply ended before the result.")

    def _get(self, shape: type[Shape], path: str, **query: Any) -> Shape:
        pauses = list(self.pace.pauses)
        while True:
            try:
                return parse(shape, self._read(path, query))
            except NoAnswerError as error:
                if not (error.may_pass and pauses):
                    raise
            time.sleep(pauses.pop(0))

    def _read(self, path: str, query: dict[str, Any]) -> bytes:
        try:
            return self.transport.exchange("GET", path, params=query)
        except RefusedError as error:
            if error.status == 429:  # no quota applies to a read, so this is a passing throttle
                raise NoAnswerError(str(error)) from None
            raise


def anonymous() -> Client:
    return Client(Transport(server_url()))


def connect(*, needs_login: bool = True) -> Client:
    client, cli_id = anonymous(), saved_id()
    if needs_login and cli_id is None:
        raise KitError("You are not logged in. Run `pk login`.")
    return client.as_user(cli_id)


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)
