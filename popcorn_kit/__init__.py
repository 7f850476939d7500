"""Scaffold, check, diff, time, tune, pack and submit kernels for the GPU MODE leaderboard."""

__version__ = "0.1.0"
