"""Bad news first: trying what failed last time, and the kernels that have changed since.

The order of calls can hide a fault, as when the first one sizes a buffer. So whatever passes here
runs again, in a new process and in the server's order.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.official import public_case, unless_problems_fault
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Outcome, Plan, Step, note
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct
from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission.kernel_hashes import kernel_hashes

LATE_SECONDS = 5  # what the ordinary order reaches sooner is not worth a new process
_MAX_CHANGED_CASES = 3
_TRIED_FIRST = "It was tried first, in a new process, and the ordinary order does not show it."


class Hints(NamedTuple):
    """From a file's earlier checks. They choose what runs first, and prove nothing."""

    failed: tuple[object, ...]  # the request that failed late, if any
    hashes: dict[str, str]  # by kernel, as of the latest check without a failure
    late_cases: dict[str, Spec | None]  # by kernel: a case that runs it; None if an early one does


class Scouting:
    def __init__(self, session: Session, log: Log) -> None:
        self._session, self._log = session, log
        self._key = "hints", str(session.submission.path.absolute())
        self._hints = Hints(*session.client.recent.get(self._key) or ((), {}, {}))
        self._failed: list[tuple[object, tuple[Finding, ...]]] = []
        self._started = math.inf  # the ordinary order

    def go_ahead(self) -> Plan[bool]:
        """Return False after an official failure. Any other leaves the official verdict open."""
        session, requests = self._session, self._likely_failures()
        for request in session.progress("likely failures", requests):
            spec = request.spec if isinstance(request, p.Official) else None
            is_public = spec in session.problem.judged
            if not is_public or session.has_called:
                work = math.inf if isinstance(request, p.Sample) else 2 * session.sizes.limit()
                outcome = yield from unless_problems_fault(
                    session, Step("scout", request, (), work)
                )
                if not outcome.failures:
                    continue
                self._failed.append((request, outcome.failures))
            # Only a case that fails by itself says what the server's order would give.
            if spec and is_public and (yield from public_case(session, spec, True)).failures:
                self._keep(self._hints._replace(failed=(request,)))
                return False
        if requests:
            session.restart()
        self._started = session.client.clock()
        return True

    def conclude(self) -> Plan[None]:
        """Report a failure that only the scouting has seen, and leave hints for the next check."""
        failed = [request for request, _ in self._failed[:1]]
        if self._log.failed():
            is_late = self._session.client.clock() - self._started > LATE_SECONDS
            failed = failed or (self._failed_requests()[:1] if is_late else [])
        elif failed:
            findings = self._failed[0][1]
            yield note(*(replace(f, message=f"{f.message} {_TRIED_FIRST}") for f in findings))
        else:
            late_cases = yield from self._late_cases()
            self._hints = Hints((), self._hashes() if any(late_cases.values()) else {}, late_cases)
        self._keep(self._hints._replace(failed=tuple(failed)))

    def _keep(self, hints: Hints) -> None:
        self._session.client.recent.keep(self._key, hints)

    def _likely_failures(self) -> list[object]:
        failed, before, late_cases = self._hints
        now = self._hashes() if before else {}
        changed = (late_cases.get(name) for name in now if now[name] != before.get(name))
        requests = map(p.Official, distinct(filter(None, changed))[:_MAX_CHANGED_CASES])
        return [*failed, *(each for each in requests if each not in failed)]

    def _hashes(self) -> dict[str, str]:
        sources = (build.cuda_source for build in self._session.client.builds)
        return kernel_hashes(self._session.submission, sources)

    def _failed_requests(self) -> list[object]:
        """A timed call cannot be made alone, so a test of its case stands in for it."""
        failures = [(step, outcome.failures[0].case) for step, outcome in self._log.failed()]
        return [step.request if step.spec else p.Official(case) for step, case in failures if case]

    def _late_cases(self) -> Plan[dict[str, Spec | None]]:
        session, known = self._session, dict(self._hints.late_cases)
        early, late = self._early_and_late()
        seen = [(step.spec, outcome) for step, outcome in self._log.entries if step.spec]
        for spec in (*early, *late):
            for name in (n for case, each in seen if case == spec for n in self._kernels(each)):
                known.setdefault(name, None if spec in early else spec)
        # A GPU names its kernels only in a trace, which the early cases may not have had.
        doubtful = {name for name in known.keys() - self._hints.late_cases.keys() if known[name]}
        for spec in early if session.client.on_gpu else ():
            if not doubtful:
                break
            launched = doubtful & set(self._kernels((yield Step("diagnosis", p.Trace(spec)))))
            known, doubtful = known | dict.fromkeys(launched), doubtful - launched
        return known

    def _early_and_late(self) -> tuple[list[Spec], list[Spec]]:
        """The official cases that have passed, by when the ordinary order reaches them."""
        early, late, elapsed = list[Spec](), list[Spec](), 0.0
        for spec in distinct(self._session.problem.judged):
            if self._log.has_passed("public", spec):
                (late if elapsed > LATE_SECONDS else early).append(spec)
                elapsed += self._session.sizes.official_seconds(spec)
        return early, late

    def _kernels(self, outcome: Outcome) -> Iterator[str]:
        """The file's own kernels that the step has shown to run."""
        seen, session = outcome.observation, self._session
        own = {*session.own_kernels, *session.submission.dsl_kernels} if seen.launches else None
        names = (*seen.emulation.kernels, *(launch.name for launch in seen.launches))
        short = (name.rpartition("::")[2] for name in names)
        return (name for name in short if own is None or name in own)
