"""One variant in a worker of its own: built, then checked, then timed."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from popcorn_kit import protocol as p
from popcorn_kit.build_faults import swallowed_errors
from popcorn_kit.check.strict import edge_cases
from popcorn_kit.evaluator import mean_times, run_phase
from popcorn_kit.findings import Finding
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.session import Limit, Session, StoppedError, open_session
from popcorn_kit.specs import Spec, with_seed_step
from popcorn_kit.speedup import typical
from popcorn_kit.stats import SEED_STEP
from popcorn_kit.submission import Submission
from popcorn_kit.tune.statuses import is_guard

# A new process is late with its first launches, by more than a short kernel takes.
GLANCE_SAMPLES, SHORT_GLANCE_SAMPLES, SHORT_US = 2, 10, 300
MIN_SAMPLES, MAX_SAMPLES, CASE_SECONDS = 5, 25, 0.2
# Edge cases up to this size are cheap enough for every variant.
_SMALL = Limit(256 << 10, 1e7)


class Variant:
    """Each step raises StoppedError for a variant that is out."""

    session: Session

    def __init__(self, submission: Submission, options: Options, official_only: bool) -> None:
        self._submission, self._options = submission, options
        self._request = p.Official if official_only else p.Probe
        self._unchecked: list[p.CaseInfo] = []
        self._sampled = 0
        self._stack = ExitStack()

    def build(self, patience: float) -> None:
        """`patience` limits each call, unless a call may still have to compile something."""
        submission = self._submission
        if submission.flaw:
            raise StoppedError([submission.flaw])
        session = self.session = self._stack.enter_context(open_session(submission, self._options))
        session.link.on_suspicion = _stop_at_guard
        # The driver makes contexts one at a time, so the wait for one should overlap the build.
        session.link.worker.send(p.Prepare(in_background=True))
        session.load()
        self._require_whole_builds()
        compiles_late = (
            (submission.has_cuda and not session.link.has_cuda_build)
            or "triton" in submission.imports
            or "compile" in submission.bundle.own_text
        )
        if not compiles_late and self._options.timeout == DEFAULT_TIMEOUT:
            session.link.options = replace(self._options, timeout=min(patience, DEFAULT_TIMEOUT))
        if session.obstacle:
            session.link.options = self._options
            return
        self._unchecked = session.runnable(session.problem.tests)
        if self._request is p.Probe:
            edges = (case for _, case in edge_cases(session) if case.legal)
            self._unchecked += filter(_SMALL.admits, edges)

    def check(self, sharing: int = 1) -> None:
        """The cases still to do that fit if so many variants share the device's memory."""
        room = self.session.limit.bytes // (sharing if self.session.link.on_gpu else 1)
        for case in [case for case in self._unchecked if case.bytes_moved <= room]:
            self._run(self._request(case.spec))
            self._unchecked.remove(case)
        self._require_whole_builds()

    def time(
        self, cases: Sequence[Spec], is_hopeless: Callable[[Sequence[float]], bool]
    ) -> tuple[tuple[float, ...], bool]:
        """A time for each case, and whether a glance was all that it got."""
        if self.session.obstacle:
            run_phase(self.session, "test", self.session.problem.tests)
            return tuple(mean_times(self.session, cases)), False
        glances, seconds = zip(*map(self._glance, cases), strict=True)
        if is_hopeless(glances):
            return glances, True
        counts = (max(MIN_SAMPLES, min(int(CASE_SECONDS / each), MAX_SAMPLES)) for each in seconds)
        return tuple(map(typical, map(self._samples, cases, counts))), False

    def make_room(self) -> None:
        """Quicker than waiting for the process to end."""
        self._run(p.Release())

    def close(self) -> None:
        self._stack.close()

    def _glance(self, spec: Spec) -> tuple[float, float]:
        """The best of a few samples, and the seconds that each takes with its check."""
        self._samples(spec, 1)  # a warm-up
        started, samples = time.monotonic(), self._samples(spec, GLANCE_SAMPLES)
        if min(samples) < SHORT_US:
            samples += self._samples(spec, SHORT_GLANCE_SAMPLES - GLANCE_SAMPLES)
        return min(samples), (time.monotonic() - started) / len(samples)

    def _samples(self, spec: Spec, count: int) -> tuple[float, ...]:
        """No input comes twice."""
        unseen = with_seed_step(spec, SEED_STEP * self._sampled)
        self._sampled += count
        return self._run(p.Sample(unseen, count)).samples_us

    def _run(self, request: object) -> p.Observation:
        outcome = self.session.run(request)
        # Any other warning is the base's too.
        if found := [f for f in outcome.findings if f.effect != "warn" or "skipped" in f.code]:
            raise StoppedError(found)
        return outcome.seen

    def _require_whole_builds(self) -> None:
        """A file that catches its build's error would be timed on its fallback."""
        if caught := swallowed_errors(self.session.link.builds, self._submission):
            raise StoppedError([replace(caught[0], effect="fail")])


def _stop_at_guard(suspicion: p.Suspicion) -> None:
    """No need to wait for the ordinary build, which can take a minute to say the same."""
    if is_guard(suspicion.message):
        raise StoppedError([Finding("compile-error", suspicion.message)])
