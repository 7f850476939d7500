"""The history as local leaderboards, one for each problem and GPU."""

from popcorn_kit.report.boards import Board, Entry, boards

__all__ = ["Board", "Entry", "boards"]
