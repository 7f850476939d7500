#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: timeout
# flags: --timeout 3
# official: fail
# case: size: 5120;
"""Never returns."""

from threading import Event


def custom_kernel(data):
    Event().wait()  # here
