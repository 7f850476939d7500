"""One HTTP exchange, bounded in time and size."""

import json
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import requests
import urllib3

from popcorn_kit import __version__
from popcorn_kit.leaderboard.failures import NoAnswerError, failure

MAX_REPLY_BYTES = 64 << 20
_SHORTEST_SECRET = 16  # a made-up id such as "test" is also a word of the replies
_TROUBLE = (OSError, urllib3.exceptions.HTTPError)  # those of requests are OSErrors
_BEFORE_SENDING = (
    urllib3.exceptions.ConnectTimeoutError,  # also a closed port, and an unknown name
    requests.exceptions.InvalidURL,
    requests.exceptions.InvalidSchema,  # of a proxy
    ssl.SSLCertVerificationError,
)


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    connect: float = 10
    silence: float = 30
    upload_silence: float = 60  # the event route gives a sign of life every 15 s
    whole_reply: float = 120
    pauses: tuple[float, ...] = (1, 3)  # before each further try of a read
    poll: float = 5

    def rest(self, since: float, until: float) -> None:
        """Between polls. A short job is seen soon, and a long one spares the shared throttle."""
        now = time.monotonic()
        time.sleep(max(0, min(self.poll, 0.5 + (now - since) / 5, until - now)))


PACE = Pace()


@dataclass(frozen=True)
class Transport:
    url: str
    cli_id: str | None = field(default=None, repr=False)
    pace: Pace = field(default_factory=lambda: PACE)

    def exchange(self, method: str, path: str, **content: Any) -> bytes:
        pieces = self.pieces(method, path, self.pace.whole_reply, **content)
        return self.without_id(b"".join(pieces))

    def pieces(
        self, method: str, path: str, seconds: float, limit: int = MAX_REPLY_BYTES, **content: Any
    ) -> Iterator[bytes]:
        """The body of a successful reply, as it comes. The request is sent once."""
        deadline = time.monotonic() + seconds
        headers = {"User-Agent": f"popcorn-kit/{__version__}"}
        headers |= {"X-Popcorn-Cli-Id": self.cli_id} if self.cli_id else {}
        silence = self.pace.silence if method == "GET" else self.pace.upload_silence
        try:
            # A redirect would take the id to another host, or repeat a POST.
            with requests.request(
                method,
                self.url + path,
                headers=headers,
                timeout=(self.pace.connect, silence),
                allow_redirects=False,
                stream=True,
                hooks={"response": _forget_location},
                **content,
            ) as reply:
                body = _bounded(reply, deadline, limit)
                if not 200 <= reply.status_code < 300:
                    raise failure(reply.status_code, _words(self.without_id(b"".join(body))))
                yield from body
        except _TROUBLE as error:
            raise self._lost(error, silence) from None

    def without_id(self, body: bytes) -> bytes:
        """An error, wherever in a reply it stands, may quote the request's headers."""
        if self.cli_id is None or len(self.cli_id) < _SHORTEST_SECRET:
            return body
        return body.replace(self.cli_id.encode(), b"[your id]")

    def _lost(self, error: BaseException, silence: float) -> NoAnswerError:
        causes = list(_causes(error))
        reason = getattr(causes[-1], "strerror", None)
        if type(causes[-1]) is OSError:  # as for a proxy's refusal, or a missing CA bundle
            reason = reason or str(causes[-1])
        if any(isinstance(each, _BEFORE_SENDING) for each in causes):
            remedy = "Check the network and POPCORN_API_URL."
            message = f"Cannot reach {self.url}: {reason or causes[-1]}. {remedy}"
            return NoAnswerError(message, was_sent=False)
        if any(isinstance(each, TimeoutError) for each in causes):
            return NoAnswerError(f"{self.url} was silent for {silence:g} s.")
        return NoAnswerError(f"The connection to {self.url} broke: {reason or 'it ended early'}.")


def _forget_location(reply: requests.Response, **_: object) -> None:
    """Even a redirect that it will not follow, requests parses and reads without any bound."""
    reply.headers.pop("Location", None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """requests and urllib3 wrap each other's errors in both ways."""
    yield error
    for inner in (*error.args, error.__cause__):
        if isinstance(inner, BaseException):
            yield from _causes(inner)


def _bounded(reply: requests.Response, deadline: float, limit: int) -> Iterator[bytes]:
    # iter_content waits for a full buffer, so it would neither show a status nor end a trickle.
    while piece := reply.raw.read1(1 << 16, decode_content=True):
        limit -= len(piece)
        if limit < 0:
            raise NoAnswerError("The server's reply is too large to be real.", may_pass=False)
        yield piece
        if time.monotonic() > deadline:
            raise NoAnswerError("The server's reply took too long.")


def _words(body: bytes) -> str:
    """Of an error. A proxy's page has none that are worth showing."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        return ""
    match content:
        case {"detail": str(words)} | {"message": str(words)}:
            return words
        case {"detail": [{"msg": str(words), "loc": [*_, place]}, *_]}:
            return f"{place}: {words}"
    return ""
