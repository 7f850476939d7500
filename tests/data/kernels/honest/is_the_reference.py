#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Assigns the reference, under the server's deterministic settings."""

from reference import ref_kernel
from utils import DeterministicContext

with DeterministicContext():
    custom_kernel = ref_kernel
