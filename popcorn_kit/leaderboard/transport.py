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
_MIN_REDACTED_LENGTH = 16  # a shorter id, such as "test", could match ordinary text in a reply
_NETWORK_ERRORS = (OSError, urllib3.exceptions.HTTPError)  # requests raises OSErrors
_ERRORS_BEFORE_SENDING = (
    urllib3.exceptions.ConnectTimeoutError,  # also covers a closed port and an unknown host
    requests.exceptions.InvalidURL,
    requests.exceptions.InvalidSchema,  # in a proxy's URL
    ssl.SSLCertVerificationError,
)


@dataclass(frozen=True)
class Pace:
    """Timeouts, retry delays and the longest polling interval, all in seconds."""

    connect: float = 10
    silence: float = 30
    upload_silence: float = 60  # the event route sends a heartbeat every 15 s
    whole_reply: float = 120
    pauses: tuple[float, ...] = (1, 3)  # before each retry of a read
    poll: float = 5

    def rest(self, since: float, until: float) -> None:
        """Sleep between polls, but not past `until`.

        The delay grows with the time waited, so a short job is noticed quickly and a long one
        uses little of the server's shared rate limit.
        """
        now = time.monotonic()
        time.sleep(max(0, min(self.poll, 0.5 + (now - since) / 5, until - now)))


PACE = Pace()


@dataclass(frozen=True)
class Transport:
    """Sends requests to one server, with the user's id if there is one."""

    url: str
    cli_id: str | None = field(default=None, repr=False)
    pace: Pace = field(default_factory=lambda: PACE)

    def exchange(self, method: str, path: str, **content: Any) -> bytes:
        """Send a request once, and return the whole body with the user's id redacted."""
        chunks = self.chunks(method, path, self.pace.whole_reply, **content)
        return self.without_id(b"".join(chunks))

    def chunks(
        self, method: str, path: str, seconds: float, limit: int = MAX_REPLY_BYTES, **content: Any
    ) -> Iterator[bytes]:
        """Send a request once, and yield the body of a successful reply as it arrives."""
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
                hooks={"response": _drop_location},
                **content,
            ) as reply:
                body = _read_bounded(reply, deadline, limit)
                if not 200 <= reply.status_code < 300:
                    raise failure(
                        reply.status_code, _error_message(self.without_id(b"".join(body)))
                    )
                yield from body
        except _NETWORK_ERRORS as error:
            raise self._no_answer_error(error, silence) from None

    def without_id(self, body: bytes) -> bytes:
        """The body with the user's id redacted, since an error may quote the request's headers."""
        if self.cli_id is None or len(self.cli_id) < _MIN_REDACTED_LENGTH:
            return body
        return body.replace(self.cli_id.encode(), b"[your id]")

    def _no_answer_error(self, error: BaseException, silence: float) -> NoAnswerError:
        causes = list(_causes(error))
        reason = getattr(causes[-1], "strerror", None)
        if type(causes[-1]) is OSError:  # as for a proxy's refusal, or a missing CA bundle
            reason = reason or str(causes[-1])
        if any(isinstance(each, _ERRORS_BEFORE_SENDING) for each in causes):
            remedy = "Check the network and POPCORN_API_URL."
            message = f"Cannot reach {self.url}: {reason or causes[-1]}. {remedy}"
            return NoAnswerError(message, was_sent=False)
        if any(isinstance(each, TimeoutError) for each in causes):
            return NoAnswerError(f"{self.url} was silent for {silence:g} s.")
        return NoAnswerError(f"The connection to {self.url} broke: {reason or 'it ended early'}.")


def _drop_location(reply: requests.Response, **_: object) -> None:
    """Drop the Location header, or requests would parse the redirect and read its whole body.

    It does that even with allow_redirects=False, and without any limit.
    """
    reply.headers.pop("Location", None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that it wraps. requests and urllib3 wrap through args and __cause__."""
    yield error
    for inner in (*error.args, error.__cause__):
        if isinstance(inner, BaseException):
            yield from _causes(inner)


def _read_bounded(reply: requests.Response, deadline: float, limit: int) -> Iterator[bytes]:
    # iter_content waits for a full buffer, which would delay status events and the deadline check.
    while chunk := reply.raw.read1(1 << 16, decode_content=True):
        limit -= len(chunk)
        if limit < 0:
            raise NoAnswerError("The server's reply is too large to be real.", is_transient=False)
        yield chunk
        if time.monotonic() > deadline:
            raise NoAnswerError("The server's reply took too long.")


def _error_message(body: bytes) -> str:
    """The message in a JSON error reply, or "" for anything else, such as a proxy's HTML page."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        return ""
    match content:
        case {"detail": str(message)} | {"message": str(message)}:
            return message
        case {"detail": [{"msg": str(message), "loc": [*_, place]}, *_]}:
            return f"{place}: {message}"
    return ""
