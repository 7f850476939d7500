"""The leaderboard's HTTP API. docs/service.md describes what the kit does with it."""

from popcorn_kit.leaderboard.client import Client, anonymous, connect
from popcorn_kit.leaderboard.failures import NoAnswerError, RefusedError

__all__ = ["Client", "NoAnswerError", "RefusedError", "anonymous", "connect"]
