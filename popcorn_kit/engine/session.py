"""Running a submission in a worker, with every failure turned into findings."""

import math
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.base.cuda.source_text import kernel_names
from popcorn_kit.engine.explain import faults
from popcorn_kit.engine.explain.emulation import (
    after_autotuning,
    eager_compile,
    uncertain,
    undecided_rounding,
)
from popcorn_kit.engine.explain.requirements import missing_languages
from popcorn_kit.engine.explain.symptoms import from_symptom
from popcorn_kit.engine.route import CallRoute, choose_route
from popcorn_kit.engine.sizes import Sizes
from popcorn_kit.engine.steps import Outcome, Step, StoppedError
from popcorn_kit.engine.worker_client import WorkerClient, open_client
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY
from popcorn_kit.model.findings import ROUNDING_CODES, Finding, skipped
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.stats import RANKED
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.locate import locate

T = TypeVar("T")

_IMPORT_SHARE = 10  # times a case's work limit, since a file may warm up on many shapes
# After any other fault the process or its CUDA context may be unusable.
_OPEN_LIBRARIES = {"ctypes", "importlib"}
_NEED_NO_DRIVER = (sys.stdlib_module_names | {"numpy", "task", "torch", "triton"}) - _OPEN_LIBRARIES
_SURVIVABLE = ("exception", "case-skipped", "problem-error", "needs-gpu")


class Session:
    """One submission on one device. `load` imports it, and `run` makes requests of it."""

    def __init__(self, client: WorkerClient, sizes: Sizes, submission: Submission) -> None:
        self.client, self.sizes = client, sizes
        self.submission, self.problem = submission, submission.problem
        self.emulated_kernels: dict[str, None] = {}  # the names of the kernels run so far
        self.unchecked: dict[str, None] = {}  # where the emulator could not look for races
        self.has_called = False  # in this process
        self.calls_passed: list[Step] = []  # in this process too, for another to repeat
        self.is_tainted = False  # a call in this process was cut short, or ran on placeholders
        self.secret = secrets.randbelow(2**31)  # for the seeds of the secret cases
        self._route: CallRoute | None = None
        self._load: p.Load | None = None
        self._loaded_in = 0  # the worker's number
        self._stage = "building"
        client.on_provisional_error = self._report_provisional_error
        client.on_progress = lambda text: self._say(f"{self._stage}: {text}")

    @property
    def emulates(self) -> bool:
        """Whether the file's kernels run in the emulator, in which case they are not timed."""
        has_shown_kernels = bool(self.emulated_kernels) or self.client.has_cuda_build
        return not self.client.on_gpu and (self.submission.has_kernels or has_shown_kernels)

    @property
    def is_sound(self) -> bool:
        """Whether every call in this process has run to its end."""
        return not (self.is_tainted or self.client.is_retired)

    def route(self) -> CallRoute:
        if self._route is None:
            self._require_legal_selection()
            self._route = choose_route(self.client, self.sizes, self.submission)
        return self._route

    def require_direct_calls(self) -> None:
        """Raise StoppedError unless the kit can call the submission without an evaluator."""
        if reason := self.route().why_not_callable:
            raise StoppedError([reason])

    def _require_legal_selection(self) -> None:
        problem = self.problem
        for spec in problem.selection:
            if (
                spec not in (*problem.tests, *problem.benchmarks)
                and not self.named_case(spec).legal
            ):
                legal = self.client.contract.legal
                raise KitError(f"The case {format_spec(spec)} is not legal. The contract: {legal}.")

    def named_case(self, spec: Spec) -> p.CaseInfo:
        """Size a case that the user has named. Raise KitError if the problem rejects it."""
        fills = self.client.contract.fills
        if self.problem.has_contract and "fill" in spec and spec["fill"] not in fills:
            raise KitError(f"Unknown fill {spec['fill']!r}. Choose one of: {', '.join(fills)}.")
        case = self.sizes.case(spec)
        if not (case.legal or self.problem.has_contract):
            self.client.query(p.Describe(spec), p.Described)  # raises the generator's own error
        return case

    def load(
        self, line_info: bool = False, warm_up_case: Spec | None = None, builds_ahead: bool = True
    ) -> Outcome:
        """Import the submission. Raise StoppedError unless cases can then run."""
        submission, client = self.submission, self.client
        problem = self.problem.name  # a copy of a file starts from what any other has needed
        self._load = p.Load(
            SM[submission.gpu],
            client.options.build,
            has_kernels=self.emulates,
            line_info=line_info,
            entry=submission.entry,
            warm_up_case=warm_up_case,
            imports_packages=bool(submission.imports - _NEED_NO_DRIVER),
            is_for_board=bool(submission.problem.board),
            known_as=(f"{problem} {submission.path.absolute()}", problem) if builds_ahead else None,
            solution=submission.entry_point,
        )
        loaded = self._import(self._load)
        if client.on_gpu:
            return loaded
        lacking = missing_languages(client, submission)
        return Outcome((*loaded.findings, *lacking, *eager_compile(submission)))

    def _import(self, request: p.Load) -> Outcome:
        worker = self.client.ready_worker()
        self._forget_calls()
        loaded = self._outcome(request, self.sizes.limit(_IMPORT_SHARE))
        if not loaded.passed:
            self.client.retire()
            raise StoppedError(list(loaded.findings))
        self._loaded_in = worker
        return loaded

    def restart(self, is_quiet: bool = False) -> None:
        """Have the next request run in a new process."""
        self.client.retire(is_quiet)
        self._forget_calls()

    def _forget_calls(self) -> None:
        self.has_called = self.is_tainted = False
        self.calls_passed.clear()

    def run(self, request: object, work: float = math.inf) -> Outcome:
        """Run one request. Without a GPU, each of its calls is cut short after `work`."""
        assert self._load is not None
        if self.client.ready_worker() != self._loaded_in:
            build = self.client.options.for_follow_up.build
            self._import(replace(self._load, build=build, warm_up_case=None))
        self.has_called = True
        return self._outcome(request, work)

    def observe(self, request: object, work: float = math.inf) -> p.Observation:
        """Like `run`, but raise StoppedError unless the request passes."""
        if not (outcome := self.run(request, work)).passed:
            raise StoppedError(list(outcome.findings))
        return outcome.observation

    def _outcome(self, request: object, work: float) -> Outcome:
        client = self.client
        spec = client.case = getattr(request, "spec", None)
        is_limited = math.isfinite(work) and not client.on_gpu
        sent = self.sizes.kept.wrapped(request, self.sizes.known(spec) if spec else None)
        reply: object
        try:
            reply = client.exchange(
                p.Limited(sent, work) if is_limited else sent, self._timeout(request)
            )
        except WorkerLostError as loss:
            reply = loss
        if stop := client.emulator_stop:  # ignore whatever the host code did afterwards
            reply = p.Observation((stop.symptom,), emulation=stop.emulation)
        if isinstance(reply, p.Observation):
            self._note_emulation(
                reply.emulation, spec if isinstance(request, p.Official | p.Probe) else None
            )
            findings = map(self._finding, reply.symptoms)
            if reply.emulation.has_autotuned:
                findings = map(after_autotuning, findings)
            outcome = Outcome(tuple(findings), reply)
        else:
            outcome = Outcome(tuple(self._findings_of_fault(reply, request)))
        if isinstance(request, p.Official) and outcome.passed and not self.sizes.kept.has_offered:
            self.sizes.note_official(request.spec, client.latest_seconds)
        if client.is_retired:
            self._forget_calls()
        elif stop or isinstance(request, p.Sample):
            self.is_tainted = True
        if client.is_guessing and outcome.failures:
            return Outcome(tuple(uncertain(outcome.failures[0])))
        return outcome

    def _timeout(self, request: object) -> float:
        if isinstance(request, p.RunPhase):  # the worker enforces the phase's own timeout
            return request.timeout + p.INTERNAL_TIMEOUT
        if isinstance(request, p.Time) and self.problem.evaluator:
            return self.client.timeout + RANKED.max_wall_s  # it makes whole batches of calls
        return self.client.timeout

    def _findings_of_fault(self, fault: object, request: object) -> list[Finding]:
        client = self.client
        if isinstance(fault, WorkerLostError):
            return [faults.from_lost_worker(fault, client, self.submission)]
        assert isinstance(fault, p.Fault)
        found = faults.from_fault(fault, client, self.submission)
        # Without a contract, nothing says how much memory a call needs beside the kit's copies.
        makes_copies = isinstance(request, p.Probe | p.Repeat | p.KeepOutputs)
        if makes_copies and not self.problem.has_contract and found[0].code == "out-of-memory":
            found = [skipped(TOO_LITTLE_MEMORY, client.case)]
        if found[0].code not in _SURVIVABLE:
            client.retire()
        self.is_tainted |= fault.by_submission and found[0].effect == "not-run"
        return found

    @property
    def own_kernels(self) -> list[str]:
        built = (name for build in self.client.builds for name in kernel_names(build.cuda_source))
        return [*built, *self.submission.triton_kernels]

    def kernels_in(self, emulation: p.Emulation) -> tuple[str, ...]:
        """In a file that defines none, its calls of cuBLAS and the like stand for its kernels."""
        if emulation.kernels or not emulation.library_calls:
            return emulation.kernels
        return () if self.own_kernels or self.submission.dsl_kernels else emulation.library_calls

    def _note_emulation(self, emulation: p.Emulation, spec: Spec | None) -> None:
        client = self.client
        if kernels := self.kernels_in(emulation):
            client.environment = replace(client.environment, emulated_gpu=self.submission.gpu)
            self.emulated_kernels |= dict.fromkeys(kernels)
        self.unchecked |= dict.fromkeys(emulation.unchecked)
        if spec and emulation.work:
            self.sizes.note_call(spec, emulation.work)

    def _finding(self, symptom: p.Symptom) -> Finding:
        finding = from_symptom(symptom, self.client.case, self.submission)
        rounds_differently = not self.client.on_gpu and (
            self.emulated_kernels or self.problem.tolerance_note
        )
        if rounds_differently and finding.is_rounding and finding.code in ROUNDING_CODES:
            return undecided_rounding(finding)
        return finding

    def _report_provisional_error(self, error: p.ProvisionalCompileError) -> None:
        place = locate(self.submission, error.source, error.line)
        where = "{}:{}: ".format(*place) if place else ""
        message = f"waiting for the ordinary build to confirm this: {where}{error.message}"
        self.client.context.progress(LongWait(message))

    def progress(self, stage: str, cases: Sequence[T]) -> Iterator[T]:
        """Yield the cases, and show how far the stage has come."""
        for number, case in enumerate(cases, 1):
            self.announce(stage + (f", {number} of {len(cases)}" if len(cases) > 1 else ""))
            yield case

    def announce(self, stage: str) -> None:
        self._stage = stage
        self._say(stage)

    def _say(self, text: str) -> None:
        self.client.context.progress(f"{self.submission.path}: {text}")


@contextmanager
def open_session(
    submission: Submission,
    options: Options,
    context: RunContext,
    wrapper: Sequence[str] = (),
) -> Iterator[Session]:
    problem, files, name = submission.problem, submission.staged, submission.path.name
    with (
        open_client(problem, options, context, files, wrapper, name) as client,
        ExitStack() as stack,
    ):
        yield Session(client, Sizes(client, stack), submission)
