"""Calling an evaluator's own test and benchmark functions in this warm process.

They hold the board's batching, cache clearing, graph capture and statistic, so the kit need not
imitate any of that.
"""

import ast
import inspect
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from popcorn_kit.base.cuda.memory_errors import ran_out_of_memory
from popcorn_kit.base.cuda.source_text import uses_cuda
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.protocol import Observation, Symptom
from popcorn_kit.model.result import Reported
from popcorn_kit.worker import device
from popcorn_kit.worker.evaluator.kept_outputs import FirstCheck, OutputCounter
from popcorn_kit.worker.evaluator.problem_calls import ProblemCalls
from popcorn_kit.worker.evaluator.timed_loop import Taken, UnwatchableError, follow, times_by_events
from popcorn_kit.worker.host_watch import HostWatch
from popcorn_kit.worker.pytrees import Data
from popcorn_kit.worker.reference.declared import CheckerAnswer, Reference
from popcorn_kit.worker.reference.inferred import generator_arguments
from popcorn_kit.worker.submission import LoadedSubmission, SubmissionError

Kernel = Callable[[Data], Any]
_TEST, _BENCHMARK = ("_run_single_test",), ("_run_single_benchmark", "benchmark")
_SETS_VARIABLE = re.compile(r'(?m)^    os\.environ\["(\w+)"\] = "([^"]*)"$')
_SHORTEST_US = 0.001  # a board that subtracts its cache clearing can report 0


class EvaluatorUnusableError(Exception):
    """The evaluator's function cannot be used here. The message says why."""


class _RejectedError(Exception):
    """The evaluator does not accept the result. The text is its reason."""


class EvaluatorFunctions:
    def __init__(self, main: str, reference: Reference, submission: LoadedSubmission) -> None:
        self._main, self._reference, self._submission = main, reference, submission
        self._source = Path(main).read_bytes()  # before the submission could change it
        self._unusable: dict[Sequence[str], str] = {}
        self._is_unwatchable = False
        # Its main function does not run here. Helion's boards forbid autotuning there.
        in_main = self._source.decode(errors="replace").partition("\ndef main(")[2]
        os.environ.update(_SETS_VARIABLE.findall(in_main))

    def test(self, spec: Spec) -> Observation:
        """Judge one case as the evaluator's test phase does."""

        def run(function: Callable[..., Any]) -> Observation:
            complaint, report = CheckerAnswer.of(function(_test_case(spec)))
            if complaint is not None:
                raise _RejectedError(complaint)
            return Observation(checker_report=report)

        try:
            return self._judged(_TEST, spec, run, None)
        except Exception as error:
            if isinstance(error, SubmissionError) or not ran_out_of_memory(error):
                raise
        # The kit's own check can tell whether the machine or a wrong result is the cause.
        raise EvaluatorUnusableError(f"{self._main} ran out of memory")

    def can_be_watched(self) -> bool:
        """Whether `sample` can tell the host's part in the times."""
        return (
            device.ON_GPU
            and not self._is_unwatchable
            and times_by_events(self._function(_BENCHMARK))
        )

    def sample(
        self,
        spec: Spec,
        baseline: Kernel | None,
        watch: Callable[[], HostWatch] | None,
        steady_error: float,
        **limits: float,
    ) -> Observation:
        """Time the submission or a baseline. `limits` has values for the function's parameters."""
        if not device.ON_GPU and uses_cuda(self._source):
            raise EvaluatorUnusableError(f"{self._main} needs a GPU")
        most = int(limits["max_repeats"])

        def take(function: Callable[..., Any], watch: HostWatch | None) -> Taken:
            raised = {**limits, "max_repeats": most + (watch.most_added if watch else 0)}
            is_graph = "rep_ms" in inspect.signature(function).parameters
            benchmark = partial(_benchmark, function, spec, raised)
            return follow(self._module, benchmark, most, watch, steady_error, is_graph)

        def run(function: Callable[..., Any]) -> Observation:
            try:
                return self._samples(take(function, watch() if watch else None))
            except UnwatchableError:
                self._is_unwatchable = True
                return self._samples(take(function, None))

        return self._judged(_BENCHMARK, spec, run, baseline)

    def watch_benchmark(self, spec: Spec) -> OutputCounter:
        """Run the benchmark function on stand-ins, up to its first check."""
        counter, limits = OutputCounter(), {"recheck": True, "max_repeats": 1, "max_time_ns": 0}
        # A function that unpacks its inputs fails on the stand-ins.
        with suppress(Exception, FirstCheck):
            function = self._function(_BENCHMARK)
            with self._calling(counter.kernel, lambda name, _: counter.functions[name]):
                _benchmark(function, spec, limits)
        return counter

    def _samples(self, taken: Taken) -> Observation:
        stats = taken.stats
        if not hasattr(stats, "mean"):
            raise _RejectedError(stats)
        if not stats.mean > 0:
            raise EvaluatorUnusableError(f"{self._main} gave no time above zero")
        samples = tuple(max(float(each) / 1e3, _SHORTEST_US) for each in taken.durations_ns)
        return Observation(
            samples_us=samples if len(samples) > 1 else (),
            reported=_reported(stats),
            host=taken.host,
        )

    def _judged(
        self,
        names: Sequence[str],
        spec: Spec,
        run: Callable[[Callable[..., Any]], Observation],
        baseline: Kernel | None,
    ) -> Observation:
        """Run one of the named functions. If it fails, find out whose fault that is."""
        if "fill" in spec:
            raise EvaluatorUnusableError(f"{self._main} cannot make a case with a fill")
        function, submission = self._function(names), self._submission
        submission.announce(spec)

        def attempt(kernel: Kernel) -> Observation | str:
            try:
                with self._calling(kernel, ProblemCalls(self._reference, submission, spec).wrapped):
                    return submission.retrying(lambda: run(function))
            except _RejectedError as rejection:
                return str(rejection)

        if baseline:
            with self._reference.running():
                return self._observed(attempt(baseline))
        outcome: Observation | str | None = None
        try:
            with submission.blamed():
                outcome = attempt(submission.kernel)
        except SubmissionError as error:
            if not isinstance(outcome, str):  # a failed graph capture also leaves an error behind
                outcome = self._as_rejection(error)
                self._require_passing_reference(names, attempt)
        else:
            if isinstance(outcome, str) and not device.ON_GPU:
                self._require_passing_reference(names, attempt)
        return self._observed(outcome)

    def _as_rejection(self, error: SubmissionError) -> str:
        """Raise the error if its cause is clear. Otherwise the evaluator broke down on a result."""
        cause = error.cause
        frames = traceback.extract_tb(cause.__traceback__)
        if any(frame.filename == str(self._submission.path) for frame in frames):
            raise error
        if isinstance(cause, EvaluatorUnusableError) or ran_out_of_memory(cause):
            raise cause
        with self._submission.blamed():  # raises if a kernel has broken the CUDA context
            return f"{type(cause).__name__}: {cause}"

    def _require_passing_reference(
        self, names: Sequence[str], attempt: Callable[[Kernel], Observation | str]
    ) -> None:
        """Raise unless the reference passes the same function. Only then is the file to blame."""
        try:
            outcome = attempt(self._reference.module.ref_kernel)
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        if isinstance(outcome, str):
            reason = outcome.strip().partition("\n")[0][:120].rstrip(". ")
            why = f"fails here on its own reference ({reason})" if device.ON_GPU else "needs a GPU"
            self._unusable[names] = f"{self._main} {why}"
            raise EvaluatorUnusableError(self._unusable[names])

    def _observed(self, outcome: Observation | str) -> Observation:
        if isinstance(outcome, Observation):
            return outcome
        message = f"{self._main} fails this case."
        return Observation((Symptom("evaluator-failed", message, detail=outcome[:1000]),))

    def _function(self, names: Sequence[str]) -> Callable[..., Any]:
        if names in self._unusable:
            raise EvaluatorUnusableError(self._unusable[names])
        try:
            # Importing an evaluator that has none of these could run a whole phase.
            if name := next((name for name in names if name in self._defined), None):
                return getattr(self._module, name)  # type: ignore[no-any-return]
            self._unusable[names] = f"{self._main} has no function {names[0]}"
        except (Exception, SystemExit) as error:
            self._unusable[names] = f"{self._main} cannot be imported here ({error!r:.120})"
        raise EvaluatorUnusableError(self._unusable[names])

    @cached_property
    def _defined(self) -> list[str]:
        body = ast.parse(self._source).body
        return [node.name for node in body if isinstance(node, ast.FunctionDef)]

    @cached_property
    def _module(self) -> ModuleType:
        module = sys.modules["__evaluator__"] = ModuleType("__evaluator__")
        module.__file__ = str(Path(self._main).absolute())
        exec(compile(self._source, module.__file__, "exec", dont_inherit=True), vars(module))
        if vars(module).get("time") is time:
            vars(module)["time"] = SimpleNamespace(**vars(time) | {"sleep": _short_sleep})
        return module

    @contextmanager
    def _calling(self, kernel: Kernel, wrap: Callable[[str, Any], object]) -> Iterator[None]:
        """Make the evaluator call `kernel`, and the problem's functions as `wrap` returns them.

        The kernel itself is not wrapped, since that would be timed.
        """
        with ExitStack() as stack:
            for owner in (sys.modules["submission"], self._module):
                if "custom_kernel" in vars(owner):
                    stack.enter_context(patch.object(owner, "custom_kernel", kernel))
            for owner in (self._reference.module, self._module):
                for name in vars(owner).keys() & ProblemCalls.NAMES:
                    wrapped = wrap(name, getattr(owner, name))
                    stack.enter_context(patch.object(owner, name, wrapped))
            yield


def _benchmark(function: Callable[..., Any], spec: Spec, limits: Mapping[str, float]) -> Any:
    names = list(inspect.signature(function).parameters)[1:]
    return function(_test_case(spec), **{name: limits[name] for name in names if name in limits})


def _test_case(spec: Spec) -> SimpleNamespace:
    return SimpleNamespace(args=generator_arguments(spec), spec=format_spec(spec))


def _reported(stats: Any) -> Reported:
    """The evaluator's statistics, which are in nanoseconds."""
    others = (getattr(stats, name, None) for name in ("err", "best", "worst"))
    error, best, worst = (None if each is None else float(each) / 1e3 for each in others)
    return Reported(float(stats.mean) / 1e3, getattr(stats, "runs", None), error, best, worst)


def _short_sleep(seconds: float) -> None:
    """Leave out the pauses in which a board lets its GPU cool, after it has taken its samples."""
    if seconds < 1:
        time.sleep(seconds)
