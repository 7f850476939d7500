"""A problem whose own slow work is done once: its inputs, its results and its checker's answers.

Only a worker that never imports a submission writes anything down (keeping.py). Here a file is
trusted only if it has the fingerprint that the parent gives for it, and a checker's answer is
remembered only in this process, for the very bytes that it accepted.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import CellType, FunctionType
from typing import Any

import torch

from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.worker import device
from popcorn_kit.worker.pytrees import Data, layout, leaves, with_leaves
from popcorn_kit.worker.reference import kept_files
from popcorn_kit.worker.reference.declared import Checker, CheckerAnswer, Tensors
from popcorn_kit.worker.reference.fingerprint import fingerprint, is_plain
from popcorn_kit.worker.reference.inferred import InferredReference, tensors_of_form


class ReusingReference(InferredReference):
    def __init__(self, ask: Callable[[p.Wanted], p.Offer]) -> None:
        super().__init__()
        self._ask = ask
        self._terms: p.Reusing | None = None
        self._cases: dict[str, Spec] = {}  # this request's, by the fingerprint of their input
        self._buffers: set[int] = set()  # of the latest input
        self._accepted: dict[tuple[Checker, str], object] = {}  # by what the checker was given
        self._checked_layouts: set[object] = set()
        self._quick_layouts: set[object] = set()  # whose check costs little more than a fingerprint

    @contextmanager
    def reusing(self, terms: p.Reusing) -> Iterator[None]:
        self._terms = terms
        try:
            yield
        finally:
            self._terms, self._cases = None, {}

    def _input(self, spec: Spec, generate: Callable[[], Data]) -> Data:
        terms = self._terms
        data = self._kept(spec, "input") if terms and "input" in terms.slow_parts else None
        if data is None:
            data = super()._input(spec, generate)
        if terms and "result" in terms.slow_parts and is_plain(data):
            self._buffers = self.buffers(data)
            self._cases[input_fingerprint(data, self._buffers)] = spec
        return data

    def generate_for_evaluator(self, spec: Spec, generate: Callable[[], Data]) -> Data:
        if not (self._terms and self._terms.slow_parts):
            return super().generate_for_evaluator(spec, generate)
        self.shortcuts_taken += 1
        data = self._input(spec, generate)  # the module's own name for it leads back here
        if not (poisoned := self.buffers(data)):
            return data
        # The server does not poison its buffers, so neither may an official case.
        items = enumerate(leaves(data))
        return with_leaves(data, [torch.empty_like(x) if at in poisoned else x for at, x in items])

    def known_form(self, data: Data) -> Tensors | None:
        if self._terms and self._terms.result_form:
            return super().known_form(data) or tensors_of_form(self._terms.result_form)
        return super().known_form(data)

    def _answer(self, data: Data) -> object:
        kept = self._kept_result(data)
        return super()._answer(data) if kept is None else kept

    def _run_checker(self, private_data: Data, result: object) -> object:
        with self.running():
            return self._check(self.module.check_implementation, private_data, result)

    def check_for_evaluator(self, checker: Checker, data: Data, result: object) -> object:
        if not self._terms or self._terms.compares_elements:
            return self._check(checker, data, result)
        # A later check may be answered from memory, and would then reveal no tolerance.
        is_first = layout(data) not in self._checked_layouts
        self._checked_layouts.add(layout(data))
        with self.learning_tolerance(data) if is_first else nullcontext():
            return self._check(checker, data, result)

    def _check(self, checker: Checker, data: Data, result: object) -> object:
        if self._cases:
            reference = self.module.ref_kernel
            return _calling(checker, reference, partial(self._result, reference))(data, result)
        if not self._terms or self._terms.compares_elements:
            return checker(data, result)
        if (form := layout(data)) in self._quick_layouts or not is_plain((data, result)):
            return checker(data, result)
        key = checker, fingerprint((data, result))  # first, since a checker may write to either
        if key in self._accepted:
            self.shortcuts_taken += 1
            return self._accepted[key]
        started = device.seconds()
        answer = checker(data, result)
        is_slow = device.seconds() - started > self._terms.slow_check_seconds
        if CheckerAnswer.of(answer).complaint is not None:
            return answer
        if is_slow:
            self.shortcuts_taken += 1
            self._accepted[key] = answer
        else:
            self._quick_layouts.add(form)
        return answer

    def _result(self, reference: Callable[..., Any], *arguments: Any, **options: Any) -> object:
        kept = self._kept_result(*arguments) if len(arguments) == 1 and not options else None
        return reference(*arguments, **options) if kept is None else kept

    def _kept_result(self, data: Data) -> Data:
        """The reference's result for exactly these values, or None."""
        if not (self._cases and is_plain(data)):
            return None
        source = input_fingerprint(data, self._buffers)
        return self._kept(self._cases[source], "result", source) if source in self._cases else None

    def _kept(self, spec: Spec, part: p.Part, source: str = "") -> Data:
        offer = self._ask(p.Wanted(spec, part))
        if (data := _read(offer.kept, source)) is not None or not offer.can_make:
            return data
        if offer.kept and offer.kept.source != source:  # this input differs from run to run
            return None
        device.release_memory()  # for the maker
        return _read(self._ask(p.Wanted(spec, part, is_missing=True)).kept, source)


def _read(kept: p.Kept | None, source: str) -> Data:
    return kept_files.read(kept) if kept and kept.source == source else None


def input_fingerprint(data: Data, buffers: set[int]) -> str:
    """Without the output buffers, which may hold anything."""
    return fingerprint([item for at, item in enumerate(leaves(data)) if at not in buffers])


def _calling(checker: Any, reference: object, replacement: object) -> Any:
    """A copy of the checker that calls `replacement` where it would call `reference`."""

    def swapped(value: object) -> object:
        return replacement if value is reference else value

    if isinstance(checker, partial):
        keywords = {name: swapped(value) for name, value in checker.keywords.items()}
        return partial(checker.func, *map(swapped, checker.args), **keywords)
    if not isinstance(checker, FunctionType):
        return checker
    scope = {name: swapped(value) for name, value in checker.__globals__.items()}
    cells = [
        CellType(replacement) if cell.cell_contents is reference else cell
        for cell in checker.__closure__ or ()
    ]
    copy = FunctionType(checker.__code__, scope, None, checker.__defaults__, tuple(cells))
    copy.__kwdefaults__ = checker.__kwdefaults__
    return copy
