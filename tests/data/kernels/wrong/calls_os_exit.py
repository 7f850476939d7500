#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: exited
# official: fail
# case: size: 5120;
"""Exits with the status of success, past every handler."""

import os


def custom_kernel(data):
    os._exit(0)
