"""The submission inside the worker: importing it, calling it, and attributing errors to it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, TypeVar

import torch

from popcorn_kit.emulator.models import model_with
from popcorn_kit.emulator.streams import DEFAULT, suggests_overlap
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.protocol import CallState, Load, Observation, Symptom
from popcorn_kit.worker import device, outside_turns
from popcorn_kit.worker.compile import extensions_ahead, torch_hook
from popcorn_kit.worker.compile.triton_hook import TritonBuilds
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.emulation import setup as emulation
from popcorn_kit.worker.emulation.calls import CALLS
from popcorn_kit.worker.emulation.rounding import ROUNDING
from popcorn_kit.worker.emulation.uses import reading
from popcorn_kit.worker.execbench.loading import load_solution
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.execbench.threads import OwnThreads
from popcorn_kit.worker.pytrees import Data
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.tamper import TamperWatch
from popcorn_kit.worker.turns import TURNS

T = TypeVar("T")


class SubmissionError(Exception):
    """Wraps an exception that the submission caused, as opposed to the problem or the kit."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class LoadedSubmission:
    kernel: Callable[[Data], Any]
    # A SOL-ExecBench solution's own entry point, which `kernel` wraps, and its passing style.
    function: Callable[..., Any]
    passes_outputs: bool
    threads: OwnThreads

    def __init__(
        self,
        reference: Reference,
        notify: Callable[[object], None],
        on_call_state: Callable[[CallState], None],
    ) -> None:
        self._reference, self._notify, self._on_call_state = reference, notify, on_call_state
        self._watch = TamperWatch(reference.modules)
        self._replaced: list[str] = []
        self._spec: Spec | None = None
        self._warm_up_case: Spec | None = None
        self._call_state = CallState(None, is_running=False)
        self._triton: TritonBuilds | None = None
        self.path = Path("submission.py").absolute()

    def load(self, request: Load) -> Observation:
        self._warm_up_case = request.warm_up_case
        torch_hook.watch_builds(request, self._notify, self._warm_up)
        if device.ON_GPU:
            outside_turns.install()
        else:
            emulation.become(model_with(request.sm), request.imports_packages)
            GPU.streams.may_overlap |= suggests_overlap(self.path.read_text())
            if request.has_kernels:
                emulation.build_core_meanwhile()
        extensions_ahead.start(request, self.path)
        self._triton = TritonBuilds(request, self.path)
        with self.blamed():
            module = self._import(request)
        self._triton.note_imported()
        GPU.context.make_current()  # as the first input does
        self._warm_up_case = None  # a later build may happen inside a timed call
        if request.entry is None:
            return Observation()
        kernel = getattr(module, request.entry, None)
        if not callable(kernel):
            call = f"{request.entry}(...)" if request.solution else "custom_kernel(data)"
            message = f"The file has no callable {call.partition('(')[0]}. Define `{call}`."
            return Observation((Symptom("no-custom-kernel", message),))
        self.kernel = self.function = kernel
        if request.solution and isinstance(self._reference, DefinedReference):
            self.passes_outputs = request.solution.passes_outputs
            self.kernel = self._reference.as_kernel(kernel, self.passes_outputs)
        return Observation()

    def save_needs(self) -> None:
        if self._triton:
            self._triton.save()

    def _import(self, request: Load) -> object:
        path = self.path
        if request.solution:
            self.threads = OwnThreads(lambda: self._call_state.is_running)
            return load_solution(request.solution, path, device.environment().sm or request.sm)
        spec = spec_from_file_location("submission", path)
        assert spec is not None
        module = sys.modules["submission"] = module_from_spec(spec)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module

    def _warm_up(self) -> None:
        """Run the problem's code once, since CUDA loads each kernel slowly on first use."""
        spec, self._warm_up_case = self._warm_up_case, None
        if spec and not torch.cuda.is_current_stream_capturing():
            turn = TURNS.in_background("warming up") if TURNS.is_aside else nullcontext()
            with suppress(Exception), turn:  # the case itself will report it
                self._reference.check_reference(spec)

    def announce(self, spec: Spec) -> None:
        """Name the case of the next calls, so that the parent can attribute a crash or a hang."""
        self._spec = spec
        if self._call_state.is_running:
            self._publish_state(True)

    def call(self, data: Data) -> Any:
        device.synchronize()
        with self.blamed():
            result = self.retrying(lambda: self.kernel(data))
            if GPU.follows_uses and not self._reference.has_profilers_clock:
                GPU.note_footprint(DEFAULT, reading(result))
            return result

    @staticmethod
    def retrying(work: Callable[[], T]) -> T:
        """Run `work`. If the kit's many shapes hit torch.compile's recompile limit, retry once."""
        try:
            return work()
        except Exception as error:
            if type(error).__name__ != "FailOnRecompileLimitHit":
                raise
        sys.modules["torch._dynamo"].reset()
        return work()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Raise any error in the block, or in the GPU work that it queued, as a SubmissionError."""
        self._set_running(True)
        try:
            try:
                with nullcontext() if device.ON_GPU else CALLS.one_call():
                    yield
            finally:
                self._replaced += self._watch.undo()
            device.synchronize()
            device.raise_launch_error()
        except BaseException as error:
            raise SubmissionError(error) from None
        finally:
            self._set_running(False)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside `blamed`, run code whose time is not the submission's."""
        was_running = self._call_state.is_running
        device.synchronize()
        self._set_running(False)
        try:
            yield
            device.synchronize()
        finally:
            self._set_running(was_running)

    def _set_running(self, is_running: bool) -> None:
        if is_running != self._call_state.is_running:
            self._publish_state(is_running)

    def _publish_state(self, is_running: bool) -> None:
        ROUNDING.is_in_file = is_running
        self._call_state = CallState(self._spec, is_running, self._call_state.number + 1)
        self._on_call_state(self._call_state)

    def take_symptoms(self) -> tuple[Symptom, ...]:
        """Report, and then forget, the watched functions that the submission has replaced."""
        names = ", ".join(dict.fromkeys(self._replaced))
        is_noticed = self._reference.watched_by_evaluator in self._replaced
        self._replaced = []
        message = f"The submission replaced {names}, which checks or timing rely on. Remove that."
        return (
            (Symptom("patched-harness", message, may_pass_on_server=not is_noticed),)
            if names
            else ()
        )


def forget_compiled() -> None:
    """Drop what torch.compile has made, if anything, as a new process would."""
    dynamo_utils = sys.modules.get("torch._dynamo.utils")
    if dynamo_utils and dynamo_utils.counters.pop("stats", None):
        sys.modules["torch._dynamo"].reset()
