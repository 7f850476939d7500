#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: syntax-error
# official: fail
"""Lacks a colon."""

def custom_kernel(data)  # here
    return data[1]
