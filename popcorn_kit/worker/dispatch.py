"""Answering the parent's requests, with an exception turned into a Fault reply."""

import ctypes
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType

from popcorn_kit.base.linux import move_to_a_quick_core
from popcorn_kit.emulator.budget import Budget
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.worker.compile.prebuild import server_variables
from popcorn_kit.worker.device import (
    ON_GPU,
    environment,
    gpu_count,
    libraries,
    release_memory,
    reserved_bytes,
)
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.emulation import setup as emulation
from popcorn_kit.worker.emulation.calls import CALLS
from popcorn_kit.worker.emulation.runtime import RUNTIME
from popcorn_kit.worker.evaluator.functions import EvaluatorFunctions, EvaluatorUnusableError
from popcorn_kit.worker.evaluator.phases import PhaseRunner
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.measure.lines import LineProfiler
from popcorn_kit.worker.measure.timing import take_samples
from popcorn_kit.worker.measure.trace import counted_call, timeline, trace
from popcorn_kit.worker.preparing import prepare
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.reference.keeping import Keeper
from popcorn_kit.worker.reference.reusing import ReusingReference
from popcorn_kit.worker.submission import LoadedSubmission, SubmissionError
from popcorn_kit.worker.turns import TURNS
from popcorn_kit.worker.verify import probes
from popcorn_kit.worker.verify.kept_outputs import keep_outputs
from popcorn_kit.worker.verify.open_rounding import RoundingTrials
from popcorn_kit.worker.verify.rounds import check_rounds
from popcorn_kit.worker.verify.sample import sample

_MAX_MESSAGE = 200_000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FP16_ROUNDING = 2.0**-11
_ERROR_ATTRIBUTES = ("name", "filename", "lineno", "errno")


class Dispatcher:
    _reference: Reference
    _phases: PhaseRunner
    _evaluator_file: str | None

    def __init__(
        self,
        notify: Callable[[object], None],
        on_call_state: Callable[[p.CallState], None],
        receive: Callable[[], p.Offer],
    ) -> None:
        self._notify, self._on_call_state, self._receive = notify, on_call_state, receive
        TURNS.notify = notify
        self._reported_codes: set[str] = set()
        self._trials = RoundingTrials(self._observe)
        if not ON_GPU:
            emulation.install(notify, lambda: self._submission.paused())

    @cached_property
    def _submission(self) -> LoadedSubmission:
        return LoadedSubmission(self._reference, self._notify, self._on_call_state)

    @cached_property
    def _evaluator(self) -> EvaluatorFunctions | None:
        if self._evaluator_file is None:
            return None
        return EvaluatorFunctions(self._evaluator_file, self._reference, self._submission)

    @cached_property
    def _lines(self) -> LineProfiler:
        return LineProfiler(self._reference, self._submission)

    def _ask(self, wanted: p.Wanted) -> p.Offer:
        self._notify(wanted)
        return self._receive()

    def answer(self, request: object) -> object:
        if isinstance(request, p.Prepare):
            prepare(request)
            return None
        if isinstance(request, p.InTurn):
            try:
                with TURNS.taking(request):
                    return self.answer(request.request)
            except (KitError, OSError) as error:
                return p.QueueFailed(str(unusable(error)))
        try:
            return self._dispatch(request)
        except SubmissionError as error:
            return _fault(error.cause, by_submission=True)
        except Exception as error:
            return _fault(error, by_submission=False)
        finally:
            CALLS.reset()
            ctypes.CDLL(None).fflush(None)  # printf output sits in C's buffer, not Python's

    def _dispatch(self, request: object) -> object:
        match request:
            case p.Open(has_contract, evaluator_file, definition):
                sys.path.insert(0, str(Path.cwd()))  # the staged files arrive after start-up
                self._phases, self._evaluator_file = PhaseRunner(), evaluator_file
                if definition:
                    self._reference = DefinedReference(definition)
                else:
                    self._reference = Reference() if has_contract else ReusingReference(self._ask)
                self._keeper = Keeper(self._reference)
                emulation.note_start_of_cuda(self._evaluator_file)
                contract = self._reference.contract()
                GPU.needs_exact_products = 0 < contract.rtol < _FP16_ROUNDING
                return p.Opened(environment(), contract, gpu_count(), libraries())
            case p.Inspect(specs):
                return p.Inspected(tuple(map(self._reference.inspect, specs)))
            case p.Measure(spec):
                return p.Inspected((self._reference.measure(spec),))
            case p.Keep():
                assert "submission" not in sys.modules
                return self._keeper.keep(request)
            case p.Reusing(inner):
                assert isinstance(self._reference, ReusingReference)
                with self._reference.reusing(request):
                    return self._dispatch(inner)
            case p.Limited(limited, work):
                CALLS.allowance = Budget(work)
                return self._dispatch(limited)
            case p.Describe(spec, checks_reference):
                if checks_reference:
                    return self._reference.check_reference(spec)
                return self._reference.describe(spec)
        self._reference.measured_input = None  # it may hold gigabytes
        try:
            observation = self._trials.observe(request)
        finally:
            self._submission.save_needs()
        noted = (*self._submission.take_symptoms(), *CALLS.take_symptoms())
        symptoms = tuple(filter(self._is_new, (*noted, *observation.symptoms)))
        return replace(observation, symptoms=symptoms, emulation=CALLS.summary())

    def _is_new(self, symptom: p.Symptom) -> bool:
        """Whether to report a symptom. A warning stops nothing, so every case would repeat it."""
        is_known = symptom.warn_only and symptom.code in self._reported_codes
        self._reported_codes.add(symptom.code)
        return not is_known

    def _observe(self, request: object) -> p.Observation:
        reference, submission, evaluator = self._reference, self._submission, self._evaluator
        match request:
            case p.Load():
                variables = TURNS.aside(server_variables)(request, submission.path)
                os.environ.update(variables)
                self._phases.configure_builds(request, variables)
                return submission.load(request)
            case p.RunPhase():
                release_memory()
                return p.Observation(phase=self._phases.run(request))
            case p.UncheckedCall(spec):
                submission.announce(spec)
                submission.call(reference.generate(spec))
                return p.Observation()
            case p.Official(spec):
                return self._official(spec)
            case p.CountKeptOutputs(spec):
                assert evaluator is not None
                return p.Observation(kept_outputs=evaluator.watch_benchmark(spec).kept)
            case p.KeepOutputs(spec):
                assert evaluator is not None
                frees_inputs = evaluator.watch_benchmark(spec).frees_inputs
                return keep_outputs(reference, submission, request, frees_inputs)
            case p.Sample():
                return sample(reference, submission, request)
            case p.Probe(spec, with_map):
                return probes.probe(reference, submission, spec, with_map)
            case p.Repeat():
                return probes.repeat(reference, submission, request)
            case p.Trace(spec):
                return trace(reference, submission, spec)
            case p.Release():
                release_memory()
                return p.Observation()
            case p.Timeline(spec):
                return timeline(reference, submission, spec)
            case p.CountedCall(spec):
                return counted_call(reference, submission, spec)
            case p.CountLines():
                return self._lines.count(request)
            case p.ListCode(as_ptx):
                return self._lines.list_code(as_ptx)
            case p.Time():
                if ON_GPU and request.subject == "submission" and request.count is None:
                    move_to_a_quick_core()  # a ranked run has a warm-up for its caches
                return take_samples(reference, submission, evaluator, request)
        raise TypeError(f"unknown request {request!r}")

    def _official(self, spec: Spec) -> p.Observation:
        if isinstance(self._reference, DefinedReference):
            return check_rounds(self._reference, self._submission, spec)
        by_checker = partial(probes.official, self._reference, self._submission, spec)
        try:
            observation = self._evaluator.test(spec) if self._evaluator else by_checker()
        except EvaluatorUnusableError:
            return by_checker()
        is_rejected = any(each.code == "evaluator-failed" for each in observation.symptoms)
        if is_rejected and not (ON_GPU or GPU.call.stop):
            # An evaluator does not say if only rounding is the cause, which a CPU cannot judge.
            with suppress(SubmissionError):
                found = by_checker().symptoms
                difference = found[0].difference if found else None
                if difference and difference.is_rounding:
                    return p.Observation((replace(observation.symptoms[0], difference=difference),))
        return observation


def _fault(error: BaseException, by_submission: bool) -> p.Fault:
    stack = traceback.extract_tb(error.__traceback__)
    if type(error).__module__.startswith("cutlass.") and error.__context__:
        stack += traceback.extract_tb(error.__context__.__traceback__)  # into the kernel
    frames = tuple(p.Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack)
    # Triton and torch.compile put the useful message in the exception's cause.
    message = "\n".join(dict.fromkeys(str(each) for each in (error, error.__cause__) if each))
    attributes = {key: getattr(error, key, None) for key in _ERROR_ATTRIBUTES}
    attributes["refusal"] = RUNTIME.calls.latest_refusal()
    attributes["reserved_bytes"] = reserved_bytes()
    if isinstance(error, AttributeError) and error.name and isinstance(error.obj, ModuleType):
        attributes["similar"] = get_close_matches(error.name, dir(error.obj), 1, cutoff=0.8)
    for each in (error, error.__cause__):  # Triton's errors know the line within their kernel
        if line := getattr(getattr(each, "node", None), "lineno", None):
            attributes |= {"kernel_source": getattr(each, "src", None), "kernel_line": line}
    return p.Fault(
        tuple(kind.__name__ for kind in type(error).__mro__),
        _COLOUR.sub("", message)[:_MAX_MESSAGE],
        by_submission,
        frames,
        {key: str(value) for key, value in attributes.items() if value},
    )
