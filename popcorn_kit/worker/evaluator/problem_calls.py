"""The generator and the checker, as an evaluator calls them between the submission's calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from popcorn_kit.emulator.budget import Budget
from popcorn_kit.model.cases import Spec
from popcorn_kit.worker import device
from popcorn_kit.worker.emulation.calls import budgeted
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.reference.inferred import generator_arguments
from popcorn_kit.worker.submission import LoadedSubmission

_QUICK_SECONDS = 0.05


class ProblemCalls:
    """Shields the generator and the checker from the submission's clock, budget and torch flags.

    Even 20 µs of other Python between two samples cools the CPU's caches, which slows a call that
    launches many small kernels by a tenth. So on a GPU, once both functions have proved quick and
    the submission has left the flags alone, they are called directly.
    """

    NAMES = frozenset({"generate_input", "check_implementation"})

    def __init__(self, reference: Reference, submission: LoadedSubmission, spec: Spec) -> None:
        self._reference, self._submission, self._spec = reference, submission, spec
        self._guarded = set(self.NAMES)  # the functions that still need shielding

    def wrapped(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            spec = self._spec
            if isinstance(seed := options.get("seed"), int):
                self._submission.announce(spec := {**spec, "seed": seed})
            if not self._guarded:
                return function(*arguments, **options)
            started, shortcuts = device.seconds(), self._reference.shortcuts_taken
            with self._submission.paused(), self._reference.running(), budgeted(Budget()):
                result = self._through_reference(name, spec, function, arguments, options)
            is_quick = device.ON_GPU and device.seconds() - started <= _QUICK_SECONDS
            needs_reference = self._reference.shortcuts_taken != shortcuts  # or it would be slow
            if not is_quick or needs_reference or self._reference.flags.have_changed:
                self._guarded.add(name)
            else:
                self._guarded.discard(name)
            return result

        return call

    def _through_reference(
        self, name: str, spec: Spec, function: Callable[..., Any], arguments: Any, options: Any
    ) -> Any:
        """Let the reference spare the work, if the call is the usual one for this case."""
        if name == "generate_input" and not arguments and options == generator_arguments(spec):
            return self._reference.generate_for_evaluator(spec, partial(function, **options))
        if name == "check_implementation" and len(arguments) == 2 and not options:
            return self._reference.check_for_evaluator(function, *arguments)
        return function(*arguments, **options)
