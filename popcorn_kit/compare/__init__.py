"""Is B faster than A?"""

from popcorn_kit.compare.comparing import compare

__all__ = ["compare"]
