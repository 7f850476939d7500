"""One variant in its own worker, where it is built, checked and timed."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from popcorn_kit.engine.evaluator.phase import run_phase
from popcorn_kit.engine.explain.builds import compile_error, swallowed_errors
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.variant import until_not_passed, variant_steps
from popcorn_kit.engine.runner import run_plan
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import Step, StoppedError
from popcorn_kit.engine.timing.samples import take_samples
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.host_time import OwnTime, Samples
from popcorn_kit.model.stats import SEED_STEP, inputs_used
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

# A short kernel needs more samples, since a new process's first launches are late by more than that
# kernel's whole time.
ESTIMATE_SAMPLES, SHORT_ESTIMATE_SAMPLES, SHORT_US = 2, 10, 300
MIN_SAMPLES, MAX_SAMPLES, CASE_SECONDS = 5, 25, 0.2


class Variant:
    """The steps of one trial. Each raises StoppedError if the variant fails or cannot run."""

    session: Session

    def __init__(
        self, submission: Submission, options: Options, context: RunContext, official_only: bool
    ) -> None:
        self._submission, self._options, self._context = submission, options, context
        self._official_only, self._log = official_only, Log(submission, options, context)
        self._unchecked: list[Step] = []
        self._samples_taken = 0
        self._stack = ExitStack()

    def build(self, call_timeout: float = math.inf) -> None:
        """Import the variant. Calls then time out after `call_timeout`, unless they compile."""
        submission = self._submission
        if submission.flaw:
            raise StoppedError([submission.flaw])
        opening = open_session(submission, self._options, self._context)
        session = self.session = self._stack.enter_context(opening)
        session.client.on_provisional_error = _stop_at_assertion
        # The driver creates CUDA contexts one at a time, so overlap that wait with the build.
        session.client.worker.send(p.Prepare())
        session.load(builds_ahead=False)  # variants differ too much, and fill the cores already
        self.require_no_failed_build()
        compiles_late = (
            (submission.has_cuda and not session.client.has_cuda_build)
            or "triton" in submission.imports
            or any("compile" in text for text in submission.bundle.own_texts.values())
        )
        if not (compiles_late or self._options.has_timeout):
            session.client.timeout = min(call_timeout, session.client.timeout)
        if not session.route().why_not_callable:
            self._unchecked = variant_steps(session, self._official_only)

    def check(self, sharing: int = 1) -> None:
        """Check the remaining cases that fit when `sharing` variants share the device's memory."""
        session, sizes = self.session, self.session.sizes
        max_bytes = sizes.gpu_bytes // sharing if session.client.on_gpu else math.inf
        steps = [
            s for s in self._unchecked if s.spec and sizes.case(s.spec).moves_at_most(max_bytes)
        ]
        self._unchecked = [step for step in self._unchecked if step not in steps]
        if outcome := run_plan(until_not_passed(steps), session, self._log):
            raise StoppedError([each for each in outcome.findings if each.effect != "warn"])
        self.require_no_failed_build()

    def time(
        self, cases: Sequence[Spec], should_prune: Callable[[Sequence[OwnTime]], bool]
    ) -> tuple[tuple[OwnTime, ...], bool]:
        """Return a time for each case, and whether the variant was pruned after an estimate."""
        if self.session.route().why_not_callable:
            problem = self.session.problem
            run_phase(self.session, "test", problem.selection or problem.tests)
            return tuple(self._samples(spec, 1).best() for spec in cases), False
        estimates, seconds = zip(*map(self._estimate, cases), strict=True)
        if should_prune(estimates):
            return estimates, True
        counts = (max(MIN_SAMPLES, min(int(CASE_SECONDS / each), MAX_SAMPLES)) for each in seconds)
        return tuple(map(Samples.typical, map(self._samples, cases, counts))), False

    def free_memory(self) -> None:
        """Release the worker's memory, which is quicker than waiting for the process to exit."""
        self.session.observe(p.Release())

    def close(self) -> None:
        self._stack.close()

    def _estimate(self, spec: Spec) -> tuple[OwnTime, float]:
        """Return the best of a few samples, and the seconds that one takes with its check."""
        self._samples(spec, 1)  # a warm-up
        started, samples = time.monotonic(), self._samples(spec, ESTIMATE_SAMPLES)
        count = ESTIMATE_SAMPLES
        if min(samples.times_us) < SHORT_US:
            count = SHORT_ESTIMATE_SAMPLES
            samples += self._samples(spec, SHORT_ESTIMATE_SAMPLES - ESTIMATE_SAMPLES)
        return samples.best(), (time.monotonic() - started) / count

    def _samples(self, spec: Spec, count: int) -> Samples:
        """Take `count` samples, each on an input that this variant has not seen."""
        unseen = with_seed_step(spec, SEED_STEP * self._samples_taken)
        self._samples_taken += inputs_used(count)
        return take_samples(self.session, unseen, count)

    def require_no_failed_build(self) -> None:
        """Fail a file that caught a build error, since its fallback would be timed instead."""
        if caught := swallowed_errors(self.session.client.builds, self._submission):
            raise StoppedError([replace(caught[0], effect="fail")])


def _stop_at_assertion(error: p.ProvisionalCompileError) -> None:
    """Stop at a failed assertion: the ordinary build could take a minute to report the same."""
    if (finding := compile_error(error.message)).cause == "assertion":
        raise StoppedError([finding])
