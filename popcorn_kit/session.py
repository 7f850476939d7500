"""A worker that has a submission loaded, with everything that goes wrong turned into findings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from popcorn_kit import faults
from popcorn_kit import protocol as p
from popcorn_kit.errors import KitError
from popcorn_kit.findings import Finding
from popcorn_kit.gpus import SM
from popcorn_kit.hardware import find_obstacle, lack_behind, unmet_need
from popcorn_kit.link import OWN_TIMEOUT, Link, open_link
from popcorn_kit.options import Options
from popcorn_kit.specs import Spec, without_seed
from popcorn_kit.submission import Submission
from popcorn_kit.submission.locate import locate
from popcorn_kit.targets.local import WorkerLostError


@dataclass(frozen=True)
class Limit:
    bytes: int
    flops: float = math.inf

    def admits(self, case: p.CaseInfo) -> bool:
        return case.bytes_moved <= self.bytes and case.flops <= self.flops


_CPU, _CPU_STRICT = Limit(64 << 20, 1.5e9), Limit(64 << 20, 2.5e8)
_INTERPRETER, _INTERPRETER_STRICT = Limit(5 << 20, 5e6), Limit(300 << 10, 4e6)
_COPIES_ON_GPU = 5  # private copies, guarded copies and the reference's temporaries
# After these the worker can go on to another case.
_SURVIVABLE = ("exception", "case-skipped", "check-skipped")


@dataclass
class StoppedError(Exception):
    """The worker is of no more use."""

    findings: list[Finding]


@dataclass(frozen=True)
class Outcome:
    findings: tuple[Finding, ...]
    seen: p.Observation

    @property
    def failed(self) -> bool:
        """A patch has been undone by now, so it says nothing about the case."""
        return any(f.effect == "fail" and f.code != "patched-harness" for f in self.findings)


class Session:
    def __init__(self, link: Link, submission: Submission) -> None:
        self.link, self.submission, self.problem = link, submission, submission.problem
        link.on_suspicion = self._tell
        self.interpreted = not link.on_gpu and bool(submission.triton_kernels)
        if link.on_gpu:
            self.limit = self._strict_limit = Limit(link.environment.memory_bytes // _COPIES_ON_GPU)
        elif self.interpreted:
            self.limit, self._strict_limit = _INTERPRETER, _INTERPRETER_STRICT
        elif self.problem.evaluator:
            self.limit = self._strict_limit = Limit(p.UNKNOWN_ON_CPU_BYTES)
        else:
            self.limit, self._strict_limit = _CPU, _CPU_STRICT

    def load(self, line_info: bool = False) -> tuple[Finding, ...]:
        """Import the submission. What it returns does not keep the cases from running."""
        submission = self.submission
        if need := unmet_need(self.link, submission):
            raise StoppedError([need])
        request = p.Load(
            SM[submission.gpu],
            self.link.options.build,
            has_cuda=submission.has_cuda,
            uses_triton="triton" in submission.imports,
            line_info=line_info,
            entry=submission.entry,
        )
        loaded = self.run(request)
        if loaded.failed:
            raise StoppedError(list(loaded.findings))
        if submission.has_cuda and not self.link.on_gpu:
            # Some files build at their first call. Any answer would come from a fallback.
            tests = [] if self.obstacle else self.runnable(self.problem.tests[:1])
            called = self.run(p.Bare(tests[0].spec)) if tests else None
            unchecked = [faults.needs_gpu(self.link, submission)]
            raise StoppedError(list(called.findings) if called and called.failed else unchecked)
        if not (self.problem.evaluator or self.problem.is_built_in):
            self._rehearse()
        return loaded.findings

    def _rehearse(self) -> None:
        """A mistake in the problem must not be taken for the submission's."""
        spec = self.problem.tests[0]
        if self.problem.measured.get("rehearsed") or not self.runnable([spec]):
            return
        with self.link.exclusive():
            reply = self.link.ask(p.Describe(spec, is_rehearsal=True))
        if isinstance(reply, p.Fault) and not faults.is_out_of_memory(reply):
            lack = lack_behind(reply, self.link)
            raise StoppedError([lack]) if lack else self.link.broken(reply)
        self.problem.measured["rehearsed"] = True

    @property
    def obstacle(self) -> Finding | None:
        """Why the kit cannot make calls of its own. The problem's evaluator may still run."""
        if self.problem.evaluator and "obstacle" not in self.problem.measured:
            self.obstacle = find_obstacle(self.link)
        return self.problem.measured.get("obstacle")

    @obstacle.setter
    def obstacle(self, finding: Finding | None) -> None:
        self.problem.measured["obstacle"] = finding

    def require_own_calls(self) -> None:
        if obstacle := unmet_need(self.link, self.submission) or self.obstacle:
            raise StoppedError([obstacle])

    def run(self, request: object) -> Outcome:
        link = self.link
        link.case = getattr(request, "spec", None)
        is_rival = isinstance(request, p.Time) and request.subject != "submission"
        timeout = OWN_TIMEOUT if is_rival else link.options.timeout
        if isinstance(request, p.Phase):  # the worker keeps its time
            timeout = request.timeout + OWN_TIMEOUT
        try:
            reply = link.exchange(request, timeout)
        except WorkerLostError as loss:
            raise StoppedError([faults.from_loss(loss, link, self.submission)]) from None
        if isinstance(reply, p.Fault):
            found = faults.from_fault(reply, link, self.submission)
            # Without a contract, nothing says how much memory a call needs beside the kit's copies.
            is_crowded = isinstance(request, p.Probe | p.Repeat) and not self.problem.has_contract
            if is_crowded and found[0].code == "out-of-memory":
                found = [faults.no_room(link)]
            if found[0].code not in _SURVIVABLE:
                raise StoppedError(found)
            return Outcome(tuple(found), p.Observation())
        assert isinstance(reply, p.Observation)
        link.has_answered |= link.case is not None
        found = [_finding(symptom, link.case) for symptom in reply.symptoms]
        if not link.on_gpu and link.has_cuda_build:
            missing = [finding for finding in found if finding.code == "no-custom-kernel"]
            raise StoppedError(missing or [faults.needs_gpu(link, self.submission)])
        return Outcome(tuple(found), reply)

    def case(self, spec: Spec) -> p.CaseInfo:
        """One that the user has named."""
        fills = self.link.contract.fills
        if self.problem.has_contract and "fill" in spec and spec["fill"] not in fills:
            raise KitError(f"Unknown fill {spec['fill']!r}. Choose one of: {', '.join(fills)}.")
        (case,) = self.link.inspect([spec])
        if not (case.legal or self.problem.has_contract):
            self.link.query(p.Describe(spec), p.Described)  # for the generator's own words
        return case

    def runnable(self, specs: Iterable[Spec]) -> list[p.CaseInfo]:
        return list(filter(self.limit.admits, self.link.inspect(specs)))

    def affordable(self, specs: Iterable[Spec]) -> list[p.CaseInfo]:
        """The cases that are quick enough for the strict checks' many calls."""
        return list(filter(self._strict_limit.admits, self.link.inspect(specs)))

    def _tell(self, suspicion: p.Suspicion) -> None:
        place = locate(self.submission, suspicion.source, suspicion.line)
        error = "{}:{}: ".format(*place) if place else ""
        words = f"waiting for the ordinary build to confirm this: {error}{suspicion.message}"
        self.link.options.progress(words)

    def skipped(self, specs: Iterable[Spec]) -> list[Finding]:
        """A finding for each case that is too big for this device."""
        where = "the CPU" if not self.link.on_gpu else "this GPU's memory"
        where = "Triton's interpreter" if self.interpreted else where

        def skip(case: p.CaseInfo) -> Finding:
            size = f"moves {case.bytes_moved / 2**20:,.0f} MiB"
            size = size if case.bytes_moved > self.limit.bytes else f"takes {case.flops:,} FLOPs"
            message = f"Skipped a case that {size}: too big for {where}."
            return Finding("case-skipped", message, "warn", case=case.spec)

        distinct = {str(without_seed(case.spec)): case for case in self.link.inspect(specs)}
        return [skip(case) for case in distinct.values() if not self.limit.admits(case)]


def _finding(symptom: p.Symptom, case: Spec | None) -> Finding:
    finding = Finding(symptom.code, symptom.message, case=case, difference=symptom.difference)
    if symptom.is_doubt:
        note = "The checker lets it pass, and the problem does not say whether it may."
        return replace(finding, effect="warn", message=f"{finding.message} {note}")
    return replace(finding, effect="warn") if symptom.code == "check-skipped" else finding


@contextmanager
def open_session(
    submission: Submission, options: Options, wrapper: Sequence[str] = ()
) -> Iterator[Session]:
    with open_link(submission.problem, options, submission.bundle.text, wrapper) as link:
        yield Session(link, submission)
