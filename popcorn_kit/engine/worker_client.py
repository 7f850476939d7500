"""The parent's handle on a running worker that has a problem loaded."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TypeVar

from popcorn_kit.base.cuda.machine import Machine
from popcorn_kit.engine.recent_measurements import RecentMeasurements
from popcorn_kit.engine.sharing import Sharing
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.execbench import REFERENCE_FILE
from popcorn_kit.model.host import Worker, WorkerLostError
from popcorn_kit.model.result import Environment
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem
from popcorn_kit.targets.resolve import host_of

R = TypeVar("R")

# torch.use_deterministic_algorithms imports this, which takes over a second.
UPSTREAM_IMPORTS, _DETERMINISM = ("torch._inductor.config",), b"use_deterministic_algorithms"


class EarlyEndError(KitError):
    """The worker ended in the kit's own code."""

    def __init__(self, printed: str, loss: WorkerLostError, machine: Machine) -> None:
        reason = printed.strip().rpartition("\n")[2] or f"its status is {loss.status}."
        remedy = "See `pk doctor`."
        if limit := machine.address_space_bytes:
            remedy = (
                f"`ulimit -v` allows {limit >> 20:,} MiB of address space, and torch maps GiB. "
                "Use a shell without that limit, after `pk agents --stop`."
            )
        super().__init__(f"The worker ended early: {reason} {remedy}")
        self.printed = printed


class WorkerClient:
    """Sends requests to a worker. If that is lost or retired, the next request starts another."""

    worker: Worker
    sharing: Sharing

    def __init__(
        self,
        problem: Problem,
        options: Options,
        context: RunContext,
        files: Mapping[str, str],
        wrapper: Sequence[str],
        name: str,
    ) -> None:
        self.problem, self.options, self.context = problem, options, context
        self.host = host_of(options, context)
        self._files, self._wrapper, self._name = files, wrapper, name
        # For the submission's import and for each call. A problem may allow a longer build.
        self.timeout = options.timeout
        if not options.has_timeout:
            self.timeout = max(self.timeout, problem.test_timeout)
        self.workers_started = 0
        self.is_retired = False
        self.builds: list[p.Build] = []
        self.case: Spec | None = None  # what the submission was last called on
        self.is_in_submission = False  # whether the submission was running at the last report
        self.phase: str | None = None  # the evaluator's phase, while one runs
        self.emulator_stop: p.EmulatorStop | None = None  # what ended the latest request
        self.latest_build: p.Build | None = None  # within that request
        self.is_guessing = False  # whether that request's host code has read a placeholder
        self.seconds: dict[type, float] = defaultdict(float)  # first worker only, by request
        self.latest_seconds = 0.0  # spent on the latest request
        self._printed = ""  # by earlier workers
        self._is_quiet = self._is_next_quiet = False
        self.on_provisional_error: Callable[[p.ProvisionalCompileError], None] = lambda error: None
        self.on_progress: Callable[[str], None] = context.progress
        self.on_wanted: Callable[[p.Wanted], p.Offer] = lambda wanted: p.Offer()
        self.note_environment(Environment("cpu", "", "", ""))  # until the worker has said

    def start_worker(self) -> None:
        options, spares = self.options, self.context.spares
        is_cold = options.build == "exact" and not self.workers_started
        if spares and spares.device == options.device and not (self._wrapper or is_cold):
            self.worker = spares.take()
        else:
            self.worker = self.host.start(
                options.device, self._wrapper, is_cold, self._slow_imports
            )
        self.workers_started += 1

    @cached_property
    def _slow_imports(self) -> tuple[str, ...]:
        """What the problem's code is going to import, unless the file may configure that first."""
        is_needed = any(_DETERMINISM in path.read_bytes() for path in self.problem.files.values())
        sets_variables = any("environ" in text or "putenv" in text for text in self._files.values())
        return UPSTREAM_IMPORTS if is_needed and not sets_variables else ()

    def stage(self) -> p.Opened:
        """Give a new worker its files, and import the problem."""
        problem = self.problem
        own = {name: text.encode() for name, text in self._files.items()}
        self.worker.put({**problem.staged(), "submission.py": b"", **own})
        evaluator_file = problem.evaluator.main if problem.evaluator else None
        definition = problem.execbench.definition if problem.execbench else None
        return self.query(p.Open(problem.has_contract, evaluator_file, definition), p.Opened)

    def note_machine(self, opened: p.Opened) -> None:
        options = self.options
        self.contract, self.gpu_count = opened.contract, opened.gpu_count
        self.on_gpu = opened.environment.device == "cuda"
        if options.device not in (None, "cpu") and not self.on_gpu:
            raise KitError(f"torch finds no GPU for --device {options.device}. See `pk doctor`.")
        self.machine = self.host.machine()
        driver = self.machine.driver if self.on_gpu else None
        self.environment = replace(opened.environment, nvcc=self.machine.nvcc, driver=driver)
        self.note_environment(self.environment)
        self.libraries = opened.libraries
        self.recent = RecentMeasurements(self.problem, self.environment, options, opened.libraries)

    def note_environment(self, environment: Environment) -> None:
        source = "\n".join(self._files.values())
        self.sharing = Sharing(self.host, environment, self.context, self._name, source)

    def clock(self) -> float:
        """Seconds, without those spent waiting for other runs."""
        return time.monotonic() - self.sharing.waited_seconds

    @property
    def has_cuda_build(self) -> bool:
        return any(build.cuda_source for build in self.builds)

    @property
    def printed(self) -> str:
        return self._printed + ("" if self._is_quiet else self.worker.printed)

    def retire(self, is_quiet: bool = False) -> None:
        """Send the next request to a new worker. With `is_quiet`, drop what that prints."""
        self.is_retired, self._is_next_quiet = True, is_quiet

    def ready_worker(self) -> int:
        """Replace a retired worker. Return the number of the worker for the next request."""
        if self.is_retired:
            retired = self.worker
            self.start_worker()
            retired.close()
            self._printed += "" if self._is_quiet else retired.printed
            self._is_quiet |= self._is_next_quiet
            self.is_retired = self.is_in_submission = False
            self.stage()
        return self.workers_started

    def exchange(self, request: object, timeout: float) -> object:
        """Send a request and return its reply. `timeout` limits each run of the submission."""
        self.ready_worker()
        started = self.clock()
        self.emulator_stop, self.latest_build, self.is_guessing = None, None, False
        sized = list(self.problem.learned.cases.values())  # another thread may be adding to them
        self.worker.send(self.sharing.in_turn(request, sized))
        try:
            reply = self._reply(timeout)
        except WorkerLostError:
            self.retire()
            raise
        self.latest_seconds = self.clock() - started
        if self.workers_started == 1:
            self.seconds[type(p.innermost(request))] += self.latest_seconds
        return reply

    def _reply(self, timeout: float) -> object:
        while True:
            match record := self.worker.receive(timeout, self.context.checkpoint):
                case p.CallState(spec, is_running):
                    self.case, self.is_in_submission = spec, is_running
                case p.Build():
                    self.latest_build = record
                    is_known = any(each.sources == record.sources for each in self.builds)
                    if self.workers_started == 1 or record.error or not is_known:
                        self.builds.append(record)
                case p.EmulatorStop():
                    self.emulator_stop = self.emulator_stop or record
                case p.Guessing():
                    self.is_guessing |= self.emulator_stop is None
                case p.Waiting():
                    self.sharing.note_wait(record)
                case p.QueueFailed(message):
                    raise KitError(message)
                case p.Crowding():
                    self.sharing.note_crowding(record)
                case p.Progress(text):
                    self.on_progress(text)
                case p.Wanted():
                    self.worker.send(self.on_wanted(record))
                case p.ProvisionalCompileError():
                    self.on_provisional_error(record)
                case _:
                    return record

    def ask(self, request: object) -> object:
        """Exchange a request that does not involve the submission. The reply may be a Fault."""
        try:
            return self.exchange(request, p.INTERNAL_TIMEOUT)
        except WorkerLostError as loss:
            raise EarlyEndError(self.worker.printed, loss, self.host.machine()) from None

    def query(self, request: object, kind: type[R]) -> R:
        """Like `ask`, but raise KitError if the problem's code fails."""
        reply = self.ask(request)
        if isinstance(reply, p.Fault):
            raise self.problem_error(reply)
        assert isinstance(reply, kind)
        return reply

    def problem_error(self, fault: p.Fault) -> KitError:
        """The KitError to raise when the problem's own code has failed."""
        return KitError(
            f"The code of the problem {self.problem.name} failed with {fault.types[0]}: "
            f"{fault.message.rstrip('.')} ({self.place_of(fault)}). "
            "Fix that code, or the case that it was given."
        )

    def place_of(self, fault: p.Fault) -> str:
        """`file:line` of the fault's innermost frame in the problem's files, or their location."""
        places = [(frame.file, str(frame.line)) for frame in fault.frames if frame.line]
        places.append((fault.attributes.get("filename", ""), fault.attributes.get("lineno", "")))
        for file, line in reversed(places):
            staged = PurePosixPath(file)
            if line and staged.name == REFERENCE_FILE:
                return f"{self.problem.location}, line {line} of its reference"
            if (
                line
                and staged.parent.name in ("stage", "control")
                and staged.name in self.problem.files
            ):
                return f"{os.path.normpath(self.problem.files[staged.name])}:{line}"
        return str(self.problem.location)


@contextmanager
def open_client(
    problem: Problem,
    options: Options,
    context: RunContext,
    files: Mapping[str, str] = {},
    wrapper: Sequence[str] = (),
    name: str | None = None,
) -> Iterator[WorkerClient]:
    """Stage the problem and `files` in a new worker."""
    client = WorkerClient(problem, options, context, files, wrapper, name or problem.name)
    client.start_worker()
    try:
        client.note_machine(client.stage())
        yield client
    finally:
        try:
            client.worker.close()
        finally:
            client.sharing.release()
