"""The history as local leaderboards, one for each problem and GPU."""

from popcorn_kit.report.boards import Board, Entry, boards
from popcorn_kit.report.server import on_the_server

__all__ = ["Board", "Entry", "boards", "on_the_server"]
