#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: local-file
# official: fail
"""Reads a .cu file that is not there."""

from pathlib import Path

SOURCE = Path(__file__).with_name("absent.cu").read_text()  # here


def custom_kernel(data):
    return data[1]
