"""One variant in its own worker, where it is built, checked and timed."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from popcorn_kit.engine.case_limits import CaseLimit
from popcorn_kit.engine.checks.strict import edge_cases
from popcorn_kit.engine.evaluator.phase import run_phase
from popcorn_kit.engine.explain.builds import compile_error, swallowed_errors
from popcorn_kit.engine.sampling.samples import take_samples
from popcorn_kit.engine.session import Session, StoppedError, open_session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.speedup import interquartile_mean
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

# A short kernel needs more samples, since a new process's first launches are late by more than that
# kernel's whole time.
ESTIMATE_SAMPLES, SHORT_ESTIMATE_SAMPLES, SHORT_US = 2, 10, 300
MIN_SAMPLES, MAX_SAMPLES, CASE_SECONDS = 5, 25, 0.2
# Edge cases up to this size are cheap enough for every variant.
_SMALL_CASES = CaseLimit(256 << 10, 1e7)
_SKIPPED = ("case-skipped", "check-skipped")


class Variant:
    """The steps of one trial. Each raises StoppedError if the variant fails or cannot run."""

    session: Session

    def __init__(self, submission: Submission, options: Options, official_only: bool) -> None:
        self._submission, self._options = submission, options
        self._request = p.Official if official_only else p.Probe
        self._unchecked: list[p.CaseInfo] = []
        self._sampled = 0
        self._stack = ExitStack()

    def build(self, call_timeout: float) -> None:
        """Import the variant. Calls then time out after `call_timeout`, unless they compile."""
        submission = self._submission
        if submission.flaw:
            raise StoppedError([submission.flaw])
        session = self.session = self._stack.enter_context(open_session(submission, self._options))
        session.client.on_provisional_error = _stop_at_assertion
        # The driver creates CUDA contexts one at a time, so overlap that wait with the build.
        session.client.worker.send(p.Prepare(in_background=True))
        session.load()
        self._require_no_failed_build()
        compiles_late = (
            (submission.has_cuda and not session.client.has_cuda_build)
            or "triton" in submission.imports
            or any("compile" in text for text in submission.bundle.own_texts.values())
        )
        if not (compiles_late or self._options.has_timeout):
            session.client.timeout = min(call_timeout, session.client.timeout)
        if session.why_not_callable:
            return
        self._unchecked = session.runnable(session.problem.selection or session.problem.tests)
        if self._request is p.Probe:
            edges = (case for _, case in edge_cases(session) if case.legal)
            self._unchecked += filter(_SMALL_CASES.admits, edges)

    def check(self, sharing: int = 1) -> None:
        """Check the remaining cases that fit when `sharing` variants share the device's memory."""
        max_bytes = self.session.limit.bytes // (sharing if self.session.client.on_gpu else 1)
        for case in [case for case in self._unchecked if case.bytes_moved <= max_bytes]:
            self._run(self._request(case.spec))
            self._unchecked.remove(case)
        self._require_no_failed_build()

    def time(
        self, cases: Sequence[Spec], should_prune: Callable[[Sequence[float]], bool]
    ) -> tuple[tuple[float, ...], bool]:
        """Return a time for each case, and whether the variant was pruned after an estimate."""
        if self.session.why_not_callable:
            problem = self.session.problem
            run_phase(self.session, "test", problem.selection or problem.tests)
            return tuple(self._samples(spec, 1)[0] for spec in cases), False
        estimates, seconds = zip(*map(self._estimate, cases), strict=True)
        if should_prune(estimates):
            return estimates, True
        counts = (max(MIN_SAMPLES, min(int(CASE_SECONDS / each), MAX_SAMPLES)) for each in seconds)
        return tuple(map(interquartile_mean, map(self._samples, cases, counts))), False

    def free_memory(self) -> None:
        """Release the worker's memory, which is quicker than waiting for the process to exit."""
        self._run(p.Release())

    def close(self) -> None:
        self._stack.close()

    def _estimate(self, spec: Spec) -> tuple[float, float]:
        """Return the best of a few samples, and the seconds that one takes with its check."""
        self._samples(spec, 1)  # a warm-up
        started, samples = time.monotonic(), self._samples(spec, ESTIMATE_SAMPLES)
        count = ESTIMATE_SAMPLES
        if min(samples) < SHORT_US:
            count = SHORT_ESTIMATE_SAMPLES
            samples += self._samples(spec, SHORT_ESTIMATE_SAMPLES - ESTIMATE_SAMPLES)
        return min(samples), (time.monotonic() - started) / count

    def _samples(self, spec: Spec, count: int) -> tuple[float, ...]:
        """Take `count` samples, each on an input that this variant has not seen."""
        unseen = with_seed_step(spec, SEED_STEP * self._sampled)
        self._sampled += count
        return take_samples(self.session, unseen, count)

    def _run(self, request: object) -> p.Observation:
        response = self.session.run(request)
        # Warnings are ignored, since the base has them too, unless they say that work was skipped.
        if found := [f for f in response.findings if f.effect != "warn" or f.code in _SKIPPED]:
            raise StoppedError(found)
        return response.observation

    def _require_no_failed_build(self) -> None:
        """Fail a file that caught a build error, since its fallback would be timed instead."""
        if caught := swallowed_errors(self.session.client.builds, self._submission):
            raise StoppedError([replace(caught[0], effect="fail")])


def _stop_at_assertion(error: p.ProvisionalCompileError) -> None:
    """Stop at a failed assertion: the ordinary build could take a minute to report the same."""
    if (finding := compile_error(error.message)).cause == "assertion":
        raise StoppedError([finding])
