"""How torch, CUDA and its libraries say that memory has run out."""

import re
from collections.abc import Iterable

_CLASSES = {"MemoryError", "OutOfMemoryError"}
_MESSAGE = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


def means_out_of_memory(class_names: Iterable[str], message: str) -> bool:
    """Whether an error means "out of memory". cuBLAS and the driver say so only in the message."""
    return not _CLASSES.isdisjoint(class_names) or bool(_MESSAGE.search(message))


def ran_out_of_memory(error: BaseException) -> bool:
    return means_out_of_memory((kind.__name__ for kind in type(error).__mro__), str(error))
