"""Running a submission in a worker, with every failure turned into findings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.engine.case_limits import CPU, CPU_SECONDS, CPU_STRICT, CaseLimit, EmulatorPace
from popcorn_kit.engine.explain import faults
from popcorn_kit.engine.explain.emulation import at_lines, beyond_emulator, eager_compile
from popcorn_kit.engine.explain.memory import is_out_of_memory, skipped_for_memory
from popcorn_kit.engine.explain.requirements import (
    missing_dependency,
    missing_hardware,
    why_not_callable,
)
from popcorn_kit.engine.worker_client import WorkerClient, open_client
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct_shapes, format_spec
from popcorn_kit.model.findings import Effect, Finding
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.stats import RANKED
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.locate import locate

T = TypeVar("T")


_EMULATED_STRICT_SECONDS = 0.5  # for one call on a case that the strict checks call many times
_COPIES_ON_GPU = 5  # private copies, guarded copies and the reference's temporaries
# After these the worker can go on to another case.
_SURVIVABLE = ("exception", "case-skipped", "check-skipped")
_SKIPS = ("case-skipped", "check-skipped", "not-emulated", "needs-gpu", "missing-dependency")


@dataclass
class StoppedError(Exception):
    """The session cannot go on, for the reasons in `findings`."""

    findings: list[Finding]


@dataclass(frozen=True)
class Response:
    findings: tuple[Finding, ...]
    observation: p.Observation

    @property
    def failed(self) -> bool:
        """Whether the case failed. A patched harness does not count, as the patch is undone."""
        return any(f.effect == "fail" and f.code != "patched-harness" for f in self.findings)

    @property
    def is_skipped(self) -> bool:
        return any(finding.code == "case-skipped" for finding in self.findings)


class Session:
    """One submission in one worker. `load` imports it, and `run` makes requests of it."""

    def __init__(self, client: WorkerClient, submission: Submission) -> None:
        self.client, self.submission, self.problem = client, submission, submission.problem
        client.on_provisional_error = self._report_provisional_error
        self.emulated_kernels: dict[str, None] = {}  # the names of those that have run
        self._pace = EmulatorPace()
        if client.on_gpu:
            self.limit = self._strict_limit = CaseLimit(
                client.environment.memory_bytes // _COPIES_ON_GPU
            )
        else:
            self.limit, self._strict_limit = CPU, CPU_STRICT

    @property
    def emulates(self) -> bool:
        """Whether the file has kernels and there is no GPU, so that it has no times either."""
        has_kernels = self.submission.has_cuda or self.submission.triton_kernels
        has_more = self.emulated_kernels or self.client.has_cuda_build
        return not self.client.on_gpu and bool(has_kernels or has_more)

    def load(
        self, line_info: bool = False, warm_up_case: Spec | None = None
    ) -> tuple[Finding, ...]:
        """Import the submission. Return the findings that let the cases run; raise for others."""
        submission = self.submission
        if need := missing_hardware(self.client, submission):
            raise StoppedError([need])
        self._require_usable_selection()
        request = p.Load(
            SM[submission.gpu],
            self.client.options.build,
            has_kernels=self.emulates,
            line_info=line_info,
            entry=submission.entry,
            warm_up_case=warm_up_case,
        )
        loaded = self.run(request)
        if loaded.failed:
            raise StoppedError(list(loaded.findings))
        if not self.client.on_gpu and (lacking := beyond_emulator(submission)):
            # One call may still show a plain mistake, or a missing package. Its result is not
            # checked, since it could only come from a fallback.
            tests = [] if self.why_not_callable else self.runnable(self.problem.judged[:1])
            found = self.run(p.UncheckedCall(tests[0].spec)).findings if tests else ()
            raise StoppedError([each for each in found if each.effect == "fail"] or [lacking])
        if not (self.problem.evaluator or self.problem.is_built_in):
            self._check_reference()
        return (*loaded.findings, *([] if self.client.on_gpu else eager_compile(submission)))

    def _require_usable_selection(self) -> None:
        """Raise KitError for a case that the user has made up, and that is illegal or too big."""
        problem = self.problem
        made_up = [s for s in problem.selection if s not in (*problem.tests, *problem.benchmarks)]
        for case in map(self.case, made_up):
            name = format_spec(case.spec)
            if not case.legal:
                legal = self.client.contract.legal
                raise KitError(f"The case {name} is not legal. The contract: {legal}.")
            if not self.limit.admits(case):
                raise KitError(f"The case {name} is too big here. Name a smaller one.")

    def _check_reference(self) -> None:
        """Run the reference once, so that a broken problem is not blamed on the submission."""
        spec = self.problem.judged[0]
        if self.problem.learned.reference_passes or not self.runnable([spec]):
            return
        with self.client.exclusive():
            reply = self.client.ask(p.Describe(spec, checks_reference=True))
        if isinstance(reply, p.Fault) and not is_out_of_memory(reply):
            dependency = missing_dependency(reply, self.client)
            raise StoppedError([dependency]) if dependency else self.client.problem_error(reply)
        self.problem.learned.reference_passes = True

    @property
    def why_not_callable(self) -> Finding | None:
        """Why the kit cannot call the submission directly, if so. Its evaluator may still run."""
        if self.problem.evaluator and not self.problem.learned.knows_if_callable:
            self.why_not_callable = why_not_callable(self.client, self.first_runnable)
        return self.problem.learned.why_not_callable

    @why_not_callable.setter
    def why_not_callable(self, finding: Finding | None) -> None:
        self.problem.learned.knows_if_callable = True
        self.problem.learned.why_not_callable = finding

    def require_direct_calls(self) -> None:
        """Raise StoppedError unless the kit can call the submission without an evaluator."""
        if reason := missing_hardware(self.client, self.submission) or self.why_not_callable:
            raise StoppedError([reason])

    def run(self, request: object) -> Response:
        """Run one request. Raise StoppedError if the worker cannot go on to another case."""
        client = self.client
        client.case = getattr(request, "spec", None)
        timeout = client.timeout
        if isinstance(request, p.Time) and self.problem.evaluator:
            timeout += RANKED.max_wall_s  # its benchmark function makes whole batches of calls
        if isinstance(request, p.RunPhase):  # the worker enforces the phase's own timeout
            timeout = request.timeout + p.INTERNAL_TIMEOUT
        try:
            reply = client.exchange(request, timeout)
        except WorkerLostError as loss:
            if stop := client.emulator_stop:  # the host code has not survived what followed
                raise StoppedError([self._finding(stop, "not-run")]) from None
            raise StoppedError([faults.from_lost_worker(loss, client, self.submission)]) from None
        if stop := client.emulator_stop:
            return self._after_emulator_stop(stop)
        if isinstance(reply, p.Fault):
            found = faults.from_fault(reply, client, self.submission)
            # Without a contract, nothing says how much memory a call needs beside the kit's copies.
            makes_copies = isinstance(request, p.Probe | p.Repeat)
            if makes_copies and not self.problem.has_contract and found[0].code == "out-of-memory":
                found = [skipped_for_memory(client)]
            if found[0].code not in _SURVIVABLE:
                raise StoppedError(found)
            return Response(tuple(found), p.Observation())
        assert isinstance(reply, p.Observation)
        if reply.emulation:
            self._note_emulation(reply.emulation)
        return Response(tuple(self._finding(each, "warn") for each in reply.symptoms), reply)

    def _note_emulation(self, emulation: p.Emulation) -> None:
        client = self.client
        client.environment = replace(client.environment, emulated_gpu=self.submission.gpu)
        self.emulated_kernels |= dict.fromkeys(emulation.kernels)
        if client.case and emulation.seconds > EmulatorPace.NOTICEABLE_SECONDS:
            self._pace.note(client.inspect([client.case])[0], emulation.seconds)

    def _after_emulator_stop(self, stop: p.Symptom) -> Response:
        if stop.lines or stop.code == "case-skipped":  # a kernel was running
            is_slow = stop.code == "case-skipped"
            self._note_emulation(p.Emulation((), 2 * p.EMULATED_CALL_SECONDS * is_slow))
        if stop.code == "case-skipped" and self.client.case:
            return Response((self._finding(stop, "warn"),), p.Observation())
        raise StoppedError([self._finding(stop, "not-run")])

    def _finding(self, symptom: p.Symptom, if_skipped: Effect) -> Finding:
        finding = Finding(
            symptom.code,
            symptom.message,
            if_skipped if symptom.code in _SKIPS else "fail",
            case=self.client.case,
            detail=symptom.detail,
            difference=symptom.difference,
            cause="hidden" if symptom.is_hidden else None,
        )
        if symptom.warn_only:
            note = (
                "The problem's checker accepts this, and the problem does not say if it is allowed."
            )
            return replace(finding, effect="warn", message=f"{finding.message} {note}")
        return at_lines(finding, symptom.lines, self.submission)

    def case(self, spec: Spec) -> p.CaseInfo:
        """Inspect a case that the user has named. Raise KitError if the problem rejects it."""
        fills = self.client.contract.fills
        if self.problem.has_contract and "fill" in spec and spec["fill"] not in fills:
            raise KitError(f"Unknown fill {spec['fill']!r}. Choose one of: {', '.join(fills)}.")
        (case,) = self.client.inspect([spec])
        if not (case.legal or self.problem.has_contract):
            self.client.query(p.Describe(spec), p.Described)  # raises the generator's own error
        return case

    def runnable(self, specs: Iterable[Spec]) -> list[p.CaseInfo]:
        """The cases that are small enough for this device."""
        return self._within(self.limit, p.EMULATED_CALL_SECONDS, specs)

    def first_runnable(self) -> Spec | None:
        return next((spec for spec in self.problem.judged if self.runnable([spec])), None)

    def affordable(self, specs: Iterable[Spec]) -> list[p.CaseInfo]:
        """The cases that are quick enough for the strict checks' many calls."""
        return self._within(self._strict_limit, _EMULATED_STRICT_SECONDS, specs)

    def _within(self, limit: CaseLimit, seconds: float, specs: Iterable[Spec]) -> list[p.CaseInfo]:
        return [
            case
            for case in self.client.inspect(specs)
            if limit.admits(case) and self._pace.seconds_for(case) <= seconds
        ]

    def _report_provisional_error(self, error: p.ProvisionalCompileError) -> None:
        place = locate(self.submission, error.source, error.line)
        where = "{}:{}: ".format(*place) if place else ""
        message = f"waiting for the ordinary build to confirm this: {where}{error.message}"
        self.client.options.progress(LongWait(message))

    def skipped(self, specs: Iterable[Spec]) -> list[Finding]:
        """A finding for each case that is too big for this device."""
        where = "this GPU's memory" if self.client.on_gpu else "the CPU"

        def skip(case: p.CaseInfo) -> Finding:
            if case.is_out_of_memory:
                size = "makes the reference run out of memory"
            elif case.cpu_seconds > CPU_SECONDS:
                size = f"takes the reference {case.cpu_seconds:.1f} s"
            elif case.flops is None or case.bytes_moved > self.limit.bytes:
                size = f"moves {case.bytes_moved / 2**20:,.0f} MiB"
            else:
                size = f"takes {case.flops:,} FLOPs"
            message = f"Skipped a case that {size}: too big for {where}."
            return Finding("case-skipped", message, "warn", case=case.spec)

        cases = self.client.inspect(distinct_shapes(specs))
        return [skip(case) for case in cases if not self.limit.admits(case)]

    def progress(self, stage: str, cases: Sequence[T]) -> Iterator[T]:
        """Yield the cases, and show how far the stage has come."""
        for number, case in enumerate(cases, 1):
            count = f", {number} of {len(cases)}" if len(cases) > 1 else ""
            self.client.options.progress(f"{self.submission.path}: {stage}{count}")
            yield case


@contextmanager
def open_session(
    submission: Submission,
    options: Options,
    wrapper: Sequence[str] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[Session]:
    problem, source = submission.problem, submission.bundle.text
    with open_client(problem, options, source, wrapper, meanwhile) as client:
        yield Session(client, submission)
