"""Check again on every save."""

from popcorn_kit.commands.watch.loop import Idle, watch

__all__ = ["Idle", "watch"]
