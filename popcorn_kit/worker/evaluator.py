"""Running a folder's own evaluator in new processes, as the server's runner does."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from popcorn_kit.base.bounded_output import BoundedOutput
from popcorn_kit.model.protocol import WARM_UP_SECONDS, Load, PhaseLog, RunPhase, encode
from popcorn_kit.worker import device

_REFERENCE_AS_SUBMISSION = b"from reference import ref_kernel as custom_kernel\n"
_MAX_LOG_BYTES = 1 << 20
_FATAL = "Fatal Python error: "
# A pool waits for ever for a worker that has died. The death of any other child may be handled.
_POOLS_FRAME = re.compile(r'/multiprocessing/(\w+)\.py", line \d+ in (\w+)')


class EvaluatorRunner:
    """Made before the submission is imported, which can then change nothing that a phase gets."""

    def __init__(self) -> None:
        self._stage = Path.cwd()
        self._files = {p.name: p.read_bytes() for p in self._stage.iterdir() if p.is_file()}
        self._environment = dict(os.environ) | {"PYTHONFAULTHANDLER": "1"}
        self._environment.pop("POPCORN_SEED", None)

    def build_as(self, load: Load) -> None:
        if load.uses_triton and not device.ON_GPU:
            self._environment["TRITON_INTERPRET"] = "1"
        if load.build != "exact":
            paths = [str(Path(__file__).with_name("startup")), self._environment["PYTHONPATH"]]
            self._environment["PYTHONPATH"] = os.pathsep.join(paths)
            self._environment["POPCORN_KIT_LOAD"] = encode(load).decode()

    def run(self, phase: RunPhase) -> PhaseLog:
        folder = self._stage.with_name("control") if phase.is_control else self._stage
        folder.mkdir(exist_ok=True)
        submission = _REFERENCE_AS_SUBMISSION if phase.is_control else self._files["submission.py"]
        for name, content in {**self._files, "submission.py": submission}.items():
            (folder / name).write_bytes(content)
        (folder / phase.slot).write_bytes(submission)
        if phase.warms_up:
            _run([phase.slot], folder, self._environment | {"POPCORN_SEED": "1"}, WARM_UP_SECONDS)
        given = {"POPCORN_SEED": phase.seed, "POPCORN_GPUS": phase.gpus}
        own = {name: str(value) for name, value in given.items() if value is not None}
        with tempfile.NamedTemporaryFile("w", dir=folder.parent, encoding="utf-8") as cases:
            cases.write(phase.cases)
            cases.flush()
            arguments = [phase.main, phase.mode, cases.name]
            log, printed = _run(arguments, folder, self._environment | own, phase.timeout)
        if not phase.is_control:
            sys.stdout.write(printed)
        return log


def _run(
    arguments: Sequence[str], folder: Path, environment: dict[str, str], timeout: float
) -> tuple[PhaseLog, str]:
    """With what it printed, apart from any traceback."""
    pipes = [os.pipe() for _ in range(3)]
    (_, log_end), (_, stdout_end), (_, stderr_end) = pipes
    outputs = log, stdout, stderr = (
        BoundedOutput(_MAX_LOG_BYTES),
        BoundedOutput(),
        BoundedOutput(1 << 15),
    )
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as ready:
        for (readable, writable), output in zip(pipes, outputs, strict=True):
            stack.callback(os.close, readable)
            stack.callback(os.close, writable)
            ready.register(readable, selectors.EVENT_READ, output)
        process = subprocess.Popen(
            [sys.executable, "--", *arguments],
            cwd=folder,
            env=environment | {"POPCORN_FD": str(log_end)},
            stdout=stdout_end,
            stderr=stderr_end,
            pass_fds=[log_end],
            process_group=0,
        )
        deadline = time.monotonic() + timeout
        while process.poll() is None and time.monotonic() < deadline:
            if _read(ready, wait=0.02) and _death_in(stderr.text, of_pool=True):
                break
        status = process.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for _ in range(16):  # bounded, in case a daemon has escaped with a pipe
            _read(ready, wait=0)
    remarks = stderr.text
    for opening in ("multiprocessing.pool.RemoteTraceback", "Traceback (most recent", _FATAL):
        remarks = remarks.partition(opening)[0]
    death = _death_in(stderr.text, of_pool=status is None) if status is None or status < 0 else ""
    return PhaseLog(status, log.text, stderr.text, death), stdout.text + remarks


def _death_in(stderr: str, of_pool: bool) -> str:
    """The last cause and stack that faulthandler has printed."""
    for dump in reversed(stderr.split(_FATAL)[1:]):
        stack = dump.partition("Current thread")[2].partition("\n\n")[0]
        if not of_pool or _POOLS_FRAME.findall(stack)[:1] == [("pool", "worker")]:
            return dump.partition("\n")[0] + "\n" + stack
    return ""


def _read(ready: selectors.BaseSelector, wait: float) -> bool:
    events = ready.select(wait)
    for key, _ in events:
        key.data.add(os.read(key.fd, 1 << 16))
    return bool(events)
