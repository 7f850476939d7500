"""Learning a checker's tolerance from the calls that it makes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from popcorn_kit.worker.diff.compare import Tolerance


@contextmanager
def tolerances_seen() -> Iterator[list[Tolerance]]:
    """Collect the rtol and atol of each Python or torch call in the block that takes both."""
    seen: list[Tolerance] = []

    def record(rtol: object, atol: object) -> None:
        if isinstance(rtol, int | float) and isinstance(atol, int | float):
            seen.append((float(rtol), float(atol)))

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "rtol" in frame.f_code.co_varnames:
            record(frame.f_locals.get("rtol"), frame.f_locals.get("atol"))

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        with _CloseCallRecorder(record):
            yield seen
    finally:
        sys.setprofile(before)


class _CloseCallRecorder(TorchFunctionMode):
    """Records the tolerances of torch.allclose and isclose, which are not Python functions."""

    def __init__(self, record: Callable[[object, object], None]) -> None:
        super().__init__()
        self._record = record

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() and _is_allclose_or_isclose(func):
            given = dict(zip(("rtol", "atol"), args[2:], strict=False)) | kwargs
            self._record(given.get("rtol", 1e-5), given.get("atol", 1e-8))
        return func(*args, **kwargs)


def _is_allclose_or_isclose(func: object) -> bool:
    return getattr(func, "__name__", "") in ("allclose", "isclose")
