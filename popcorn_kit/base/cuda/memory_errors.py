"""How torch, CUDA and its libraries say that memory has run out."""

import re

OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


def ran_out_of_memory(error: BaseException) -> bool:
    """Python and torch have classes for it. cuBLAS and the driver say so only in the message."""
    return type(error).__name__.endswith("MemoryError") or bool(OUT_OF_MEMORY.search(str(error)))
