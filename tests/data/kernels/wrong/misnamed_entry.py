#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: no-custom-kernel
# official: fail
"""Has no custom_kernel."""


def kernel(data):
    return data[1]
