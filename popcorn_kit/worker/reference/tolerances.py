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
    """The rtol and atol of each call in here that takes both, be it Python's or torch's."""
    seen: list[Tolerance] = []

    def note(rtol: object, atol: object) -> None:
        if isinstance(rtol, int | float) and isinstance(atol, int | float):
            seen.append((float(rtol), float(atol)))

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "rtol" in frame.f_code.co_varnames:
            note(frame.f_locals.get("rtol"), frame.f_locals.get("atol"))

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        with _Closeness(note):
            yield seen
    finally:
        sys.setprofile(before)


class _Closeness(TorchFunctionMode):
    def __init__(self, note: Callable[[object, object], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() and _is_closeness(func):
            given = dict(zip(("rtol", "atol"), args[2:], strict=False)) | kwargs
            self._note(given.get("rtol", 1e-5), given.get("atol", 1e-8))
        return func(*args, **kwargs)


def _is_closeness(func: object) -> bool:
    return getattr(func, "__name__", "") in ("allclose", "isclose")
