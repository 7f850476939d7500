"""Turning each request into one reply."""

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from popcorn_kit import protocol as p
from popcorn_kit.worker import probes, timing
from popcorn_kit.worker.candidate import Candidate, SubmissionError
from popcorn_kit.worker.device import create_context, environment, gpu_count, release_memory
from popcorn_kit.worker.observant import ObservantOracle
from popcorn_kit.worker.oracle import Oracle
from popcorn_kit.worker.phases import Phases
from popcorn_kit.worker.trace import counted, timeline, trace

_MAX_MESSAGE = 200_000
_ATTRIBUTES = ("name", "filename", "lineno")


class Service:
    _oracle: Oracle
    _phases: Phases

    def __init__(self, notify: Callable[[object], None]) -> None:
        self._notify = notify
        self._doubts: set[str] = set()

    @cached_property
    def _candidate(self) -> Candidate:
        return Candidate(self._oracle, self._notify)

    def answer(self, request: object) -> object:
        if isinstance(request, p.Prepare):
            if request.in_background:
                threading.Thread(target=create_context, daemon=True).start()
            else:
                create_context()
            return None
        try:
            return self._dispatch(request)
        except SubmissionError as error:
            return _fault(error.cause, by_submission=True)
        except Exception as error:
            return _fault(error, by_submission=False)
        finally:
            ctypes.CDLL(None).fflush(None)  # printf output sits in C's buffer, not Python's

    def _dispatch(self, request: object) -> object:
        match request:
            case p.Open(has_contract):
                sys.path.insert(0, str(Path.cwd()))  # only now are the staged files there
                self._phases = Phases()
                self._oracle = Oracle() if has_contract else ObservantOracle()
                return p.Opened(environment(), self._oracle.contract(), gpu_count())
            case p.Inspect(specs):
                return p.Inspected(tuple(map(self._oracle.inspect, specs)))
            case p.Describe(spec, is_rehearsal):
                return (self._oracle.rehearse if is_rehearsal else self._oracle.describe)(spec)
        seen = self._observe(request)
        symptoms = filter(self._is_news, (*self._candidate.take_symptoms(), *seen.symptoms))
        return replace(seen, symptoms=tuple(symptoms))

    def _is_news(self, symptom: p.Symptom) -> bool:
        """A doubt stops nothing, so every case would raise it again."""
        is_known = symptom.is_doubt and symptom.code in self._doubts
        self._doubts.add(symptom.code)
        return not is_known

    def _observe(self, request: object) -> p.Observation:
        oracle, candidate = self._oracle, self._candidate
        match request:
            case p.Load():
                self._phases.build_as(request)
                return candidate.load(request)
            case p.Phase():
                release_memory()
                return p.Observation(phase=self._phases.run(request))
            case p.Bare(spec):
                candidate.announce(spec)
                candidate.call(oracle.generate(spec))
                return p.Observation()
            case p.Official(spec):
                return probes.official(oracle, candidate, spec)
            case p.Probe(spec, with_map):
                return probes.probe(oracle, candidate, spec, with_map)
            case p.Repeat():
                return probes.repeat(oracle, candidate, request)
            case p.Trace(spec):
                return trace(oracle, candidate, spec)
            case p.Release():
                release_memory()
                return p.Observation()
            case p.Timeline(spec):
                return timeline(oracle, candidate, spec)
            case p.Counted(spec):
                return counted(oracle, candidate, spec)
            case p.Sample(spec, count):
                return timing.some(oracle, candidate, spec, count)
            case p.Time(spec, "submission", is_brief):
                return timing.ranked(oracle, candidate, spec, is_brief)
            case p.Time(spec, subject):
                return timing.rival(oracle, spec, subject)
        raise TypeError(f"unknown request {request!r}")


def _fault(error: BaseException, by_submission: bool) -> p.Fault:
    frames = tuple(
        p.Frame(frame.filename, frame.lineno or 0, frame.name, frame.line or "")
        for frame in traceback.extract_tb(error.__traceback__)
    )
    # Triton and torch.compile put the useful words in the cause.
    message = "\n".join(dict.fromkeys(str(each) for each in (error, error.__cause__) if each))
    return p.Fault(
        tuple(kind.__name__ for kind in type(error).__mro__),
        message[:_MAX_MESSAGE],
        by_submission,
        frames,
        {key: str(value) for key in _ATTRIBUTES if (value := getattr(error, key, None))},
    )
