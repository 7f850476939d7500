#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: crash
# official: fail
# case: size: 5120;
"""Reads address zero."""

import ctypes


def custom_kernel(data):
    return ctypes.string_at(0)  # here
