"""Scaffold, check, diff, time and pack GPU MODE leaderboard submissions."""

__version__ = "0.1.0"
