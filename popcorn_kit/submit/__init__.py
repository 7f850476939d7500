"""Pack, check, upload, follow."""

from popcorn_kit.submit.following import follow, look_up
from popcorn_kit.submit.preparing import Order, Prepared, prepare
from popcorn_kit.submit.sending import send

__all__ = ["Order", "Prepared", "follow", "look_up", "prepare", "send"]
