#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: timeout
# flags: --timeout 3
# official: fail
# case: size: 5120;
"""Never returns."""


def custom_kernel(data):
    while True:  # here
        pass
