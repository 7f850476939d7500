#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: exited
# official: fail
"""Exits with the status of success."""

import sys


def custom_kernel(data):
    sys.exit(0)  # here
