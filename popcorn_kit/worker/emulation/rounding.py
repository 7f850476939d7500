"""Rounding that only the card decides, such as the kernel that cuBLAS picks for a product.

An operator of that kind says so, and can also round finer or coarser than is likely. A verdict
counts only if it stays the same then. Finer is half of TF32's error, or none where the card may
not use it, and fp64 sums for fp8 and fp4. Coarser is twice the error, or another order of sums.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

Trial = Literal["likely", "finer", "coarser"]


@dataclass
class Rounding:
    trial: Trial = "likely"
    causes: dict[str, None] = field(default_factory=dict)  # in this request, as a sentence has them
    is_in_file: bool = False  # or else the problem's code is running
    # By `is_in_file`, the layouts of this request's TF32 products, and whether each is surely one.
    products: tuple[dict[object, bool], ...] = field(default_factory=lambda: ({}, {}))

    def forget(self) -> None:
        self.causes, self.products = {}, ({}, {})

    @property
    def may_round_apart(self) -> bool:
        """Whether the card may use TF32 for only one of the file and the reference."""
        theirs, own = self.products
        unshared = ({**theirs, **own}[key] for key in theirs.keys() ^ own.keys())
        return bool(theirs and own) and not all(unshared)

    def of(self, cause: str) -> Trial:
        """Note that the card decides how `cause` rounds, and return how to round it now."""
        self.causes[cause] = None
        return self.trial

    @contextmanager
    def trying(self, trial: Trial) -> Iterator[None]:
        self.trial = trial
        try:
            yield
        finally:
            self.trial = "likely"


ROUNDING = Rounding()
