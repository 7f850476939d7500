"""The parent's handle on a running worker that has a problem loaded."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypeVar

from popcorn_kit.engine.recent_measurements import RecentMeasurements
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, without_seed
from popcorn_kit.model.host import Worker, WorkerLostError
from popcorn_kit.model.progress import LongWait
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem
from popcorn_kit.targets.resolve import host_of

R = TypeVar("R")


class EarlyEndError(KitError):
    """The worker ended in the kit's own code."""

    def __init__(self, printed: str) -> None:
        last_line = printed.strip().rpartition("\n")[2]
        super().__init__(f"The worker ended early: {last_line} See `pk doctor`.")
        self.printed = printed


class WorkerClient:
    def __init__(self, worker: Worker, problem: Problem, options: Options) -> None:
        self.worker, self.problem, self.options = worker, problem, options
        self.host = host_of(options)
        # For the submission's import and for each call. A problem may allow a longer build.
        self.timeout = options.timeout
        if not options.has_timeout:
            self.timeout = max(self.timeout, problem.test_timeout)
        self.builds: list[p.Build] = []
        self.case: Spec | None = None  # what the submission was last called on
        self.emulator_stop: p.Symptom | None = None  # why the emulator ended the latest request
        self.seconds: dict[type, float] = defaultdict(float)  # spent on each kind of request
        self.latest_seconds = 0.0  # spent on the latest request
        self._holds_device_lock = False
        self.on_provisional_error: Callable[[p.ProvisionalCompileError], None] = lambda error: None
        evaluator_file = problem.evaluator.main if problem.evaluator else None
        opened = self.query(p.Open(problem.has_contract, evaluator_file), p.Opened)
        self.contract, self.gpu_count = opened.contract, opened.gpu_count
        self.on_gpu = opened.environment.device == "cuda"
        if options.device not in (None, "cpu") and not self.on_gpu:
            raise KitError(f"torch finds no GPU for --device {options.device}. See `pk doctor`.")
        self.machine = self.host.machine()
        driver = self.machine.driver if self.on_gpu else None
        self.environment = replace(opened.environment, nvcc=self.machine.nvcc, driver=driver)
        self.recent = RecentMeasurements(problem, self.environment, options)

    @property
    def has_cuda_build(self) -> bool:
        return any(build.cuda_source for build in self.builds)

    def exchange(self, request: object, timeout: float) -> object:
        """Send a request and return its reply. `timeout` limits each run of the submission."""
        started = time.monotonic()
        self.emulator_stop = None
        self.worker.send(request)
        while True:
            match record := self.worker.receive(timeout, self.options.checkpoint):
                case p.Step(spec):
                    self.case = spec
                case p.Build():
                    self.builds.append(record)
                case p.EmulatorStop(symptom):
                    self.emulator_stop = self.emulator_stop or symptom
                case p.ProvisionalCompileError():
                    self.on_provisional_error(record)
                case _:
                    self.latest_seconds = time.monotonic() - started
                    self.seconds[type(request)] += self.latest_seconds
                    return record

    def ask(self, request: object) -> object:
        """Exchange a request that does not involve the submission. The reply may be a Fault."""
        try:
            return self.exchange(request, p.INTERNAL_TIMEOUT)
        except WorkerLostError:
            raise EarlyEndError(self.worker.printed) from None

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
            f"{fault.message.rstrip('.')} ({self.place_of(fault)}). See docs/problems.md."
        )

    def place_of(self, fault: p.Fault) -> str:
        """`file:line` of the fault's innermost frame in the problem's files, or their location."""
        places = [(frame.file, str(frame.line)) for frame in fault.frames if frame.line]
        places.append((fault.attributes.get("filename", ""), fault.attributes.get("lineno", "")))
        for file, line in reversed(places):
            staged = PurePosixPath(file)
            if (
                line
                and staged.parent.name in ("stage", "control")
                and staged.name in self.problem.files
            ):
                return f"{os.path.normpath(self.problem.files[staged.name])}:{line}"
        return str(self.problem.location)

    def inspect(self, specs: Iterable[Spec]) -> tuple[p.CaseInfo, ...]:
        """The legality, size and FLOPs of each case: from the contract, or else measured."""
        if self.problem.has_contract:
            return self.query(p.Inspect(tuple(specs)), p.Inspected).cases
        return tuple(replace(self._measured(spec), spec=spec) for spec in specs)

    @contextmanager
    def exclusive(self, kind: str = "cuda") -> Iterator[None]:
        """Lock the device against other runs of the kit, if it is a `kind` (cuda or cpu)."""
        if self.environment.device != kind or self._holds_device_lock:
            yield
            return
        waiting = LongWait(f"waiting for another run to finish with the {self.environment.name}")
        options, uuid = self.options, self.environment.uuid
        with self.host.lock_device(uuid, lambda: options.progress(waiting), options.checkpoint):
            self._holds_device_lock = True
            try:
                yield
            finally:
                self._holds_device_lock = False

    def _measured(self, spec: Spec) -> p.CaseInfo:
        key = f"{self.environment.device} {without_seed(spec)}"
        known = self.problem.learned.cases
        if key not in known:
            request = p.Inspect((spec,))
            known[key] = self.recent.get(request) or self._measure(request)
        return known[key]

    def _measure(self, request: p.Inspect) -> p.CaseInfo:
        with self.exclusive():
            (case,) = self.query(request, p.Inspected).cases
        if case.legal and not case.is_out_of_memory:  # either may be the machine's fault
            self.recent.keep(request, case, self.latest_seconds)
        return case


@contextmanager
def open_client(
    problem: Problem,
    options: Options,
    source: str = "",
    wrapper: Sequence[str] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[WorkerClient]:
    """Stage the problem and `source` in a new worker, and call `meanwhile` while it starts."""
    files = {name: path.read_bytes() for name, path in problem.files.items()}
    cold = options.build == "exact"
    if options.spares and not (wrapper or cold):
        worker = options.spares.take()
    else:
        worker = host_of(options).start(options.device, wrapper, cold)
    with closing(worker):
        worker.put({**files, "submission.py": source.encode()})
        meanwhile()
        yield WorkerClient(worker, problem, options)
