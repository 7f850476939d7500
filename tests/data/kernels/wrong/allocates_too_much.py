#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: out-of-memory
# official: fail
"""Asks for a petabyte."""


def custom_kernel(data):
    return data[0].new_empty(1 << 50)  # here
