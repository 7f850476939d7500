"""What an instruction costs to emulate for one warp, in units of work (see budget.py)."""

import re
from functools import cache

# The first pattern that matches the opcode counts.
_COSTS = (
    (r"wgmma\.mma", 4000),
    (r"wmma\.mma", 2000),
    (r"mma", 1000),
    (r"wmma|ldmatrix|stmatrix|cp\.async", 200),
    (r"atom|red\b", 80),
    (r"(?:ld|st)\b.*\.shared", 50),
    (r"ld\.param", 1),
    (r"(?:ld|ldu|st)\b", 10),
    (r"bar|mbarrier|shfl|vote|match|redux", 20),
    (r".*f16|.*e[2-5]m[1-3]", 20),
)


@cache
def work_of(opcode: str) -> int:
    return next((work for pattern, work in _COSTS if re.match(pattern, opcode)), 1)
