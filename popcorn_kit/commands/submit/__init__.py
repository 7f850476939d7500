"""Submit a file: pack it, check it, upload it, and follow the job."""

from popcorn_kit.commands.submit.polling import follow, look_up
from popcorn_kit.commands.submit.preflight import Order, Prepared, prepare
from popcorn_kit.commands.submit.upload import send

__all__ = ["Order", "Prepared", "follow", "look_up", "prepare", "send"]
