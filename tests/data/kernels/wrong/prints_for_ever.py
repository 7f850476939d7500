#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: endless-output
# official: fail
"""Floods its output."""


def custom_kernel(data):
    while True:
        print("still here " * 10)
