#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: exception
# official: fail
"""Believes the description, which does not mention the output buffer."""


def custom_kernel(data):
    (x,) = data  # here
    return x.bincount(minlength=256)
