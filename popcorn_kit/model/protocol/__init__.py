"""The records that a worker and its parent exchange, one JSON line each.

The parent sends a request. The worker sends any number of events, and then one reply.
"""

from typing import Any

from popcorn_kit.base.codec import Codec
from popcorn_kit.model import difference, execbench, host_time, lines, result
from popcorn_kit.model.protocol import events, replies, requests
from popcorn_kit.model.protocol.events import *  # noqa: F403
from popcorn_kit.model.protocol.replies import *  # noqa: F403
from popcorn_kit.model.protocol.requests import *  # noqa: F403

_CODEC = Codec(
    *map(vars, (difference, execbench, host_time, lines, result, requests, events, replies))
)


def encode(record: object) -> bytes:
    return _CODEC.dumps(record).encode() + b"\n"


def decode(line: bytes) -> Any:
    return _CODEC.loads(line)
