"""The submission inside the worker: importing it, calling it, and attributing errors to it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.protocol import Load, Observation, Step, Symptom
from popcorn_kit.worker import device, without_gpu
from popcorn_kit.worker.compile import torch_hook
from popcorn_kit.worker.pytrees import Data
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.tamper import TamperWatch


class SubmissionError(Exception):
    """Wraps an exception that the submission caused, as opposed to the problem or the kit."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class LoadedSubmission:
    kernel: Callable[[Data], Any]

    def __init__(self, reference: Reference, notify: Callable[[object], None]) -> None:
        self._notify = notify
        self._watch = TamperWatch(reference.modules)
        self._replaced: list[str] = []

    def load(self, request: Load) -> Observation:
        torch_hook.watch_builds(request, self._notify)
        if request.uses_triton and not device.ON_GPU:
            without_gpu.interpret_triton()
        path = Path("submission.py").absolute()
        spec = spec_from_file_location("submission", path)
        assert spec is not None
        module = sys.modules["submission"] = module_from_spec(spec)
        with self.blamed(), ExitStack() as stack:
            if request.has_cuda and not device.ON_GPU:
                stack.enter_context(without_gpu.pretend_gpu(request.sm))
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        if request.entry is None:
            return Observation()
        kernel = getattr(module, request.entry, None)
        if not callable(kernel):
            message = "The file has no callable custom_kernel. Define `custom_kernel(data)`."
            return Observation((Symptom("no-custom-kernel", message),))
        self.kernel = kernel
        return Observation()

    def announce(self, spec: Spec) -> None:
        """Tell the parent which case runs next, so that it can attribute a crash or a hang."""
        self._notify(Step(spec))

    def call(self, data: Data) -> Any:
        device.synchronize()
        with self.blamed():
            try:
                return self.kernel(data)
            except Exception as error:
                # The kit tries more shapes than torch.compile's recompile limit: reset and retry.
                if type(error).__name__ != "FailOnRecompileLimitHit":
                    raise
            sys.modules["torch._dynamo"].reset()
            return self.kernel(data)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Raise any error in the block, or in the GPU work that it queued, as a SubmissionError."""
        try:
            try:
                yield
            finally:
                self._replaced += self._watch.undo()
            device.synchronize()
            device.raise_launch_error()
        except BaseException as error:
            raise SubmissionError(error) from None

    def take_symptoms(self) -> tuple[Symptom, ...]:
        """Report, and then forget, the watched functions that the submission has replaced."""
        names = ", ".join(dict.fromkeys(self._replaced))
        self._replaced = []
        message = f"The submission replaced {names}, which checks or timing rely on. Remove that."
        return (Symptom("patched-harness", message),) if names else ()
