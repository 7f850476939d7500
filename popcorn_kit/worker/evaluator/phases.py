"""Running a folder's own evaluator in new processes, as the server's runner does."""

import contextlib
import itertools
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
from popcorn_kit.base.linux import spawned_workers
from popcorn_kit.model.protocol import WARM_UP_SECONDS, Load, PhaseLog, RunPhase, encode

_REFERENCE_AS_SUBMISSION = b"from reference import ref_kernel as custom_kernel\n"
_MAX_LOG_BYTES = 1 << 20
_FATAL = "Fatal Python error: "
# A multiprocessing pool hangs if one of its workers crashes, so such a crash ends the phase.
# The evaluator may handle the crash of any other child itself.
_MULTIPROCESSING_FRAME = re.compile(r'/multiprocessing/(\w+)\.py", line \d+ in (\w+)')


class PhaseRunner:
    """Runs phases with files and variables copied before the submission could change them."""

    def __init__(self) -> None:
        self._stage = Path.cwd()
        self._files = {p.name: p.read_bytes() for p in self._stage.iterdir() if p.is_file()}
        self._environment = dict(os.environ) | {"PYTHONFAULTHANDLER": "1"}
        self._environment.pop("POPCORN_SEED", None)

    def configure_builds(self, load: Load, variables: dict[str, str]) -> None:
        """Make the phases' processes build the submission the way that `load` asks."""
        self._environment |= variables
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
        optional = {"POPCORN_SEED": phase.seed, "POPCORN_GPUS": phase.gpus}
        variables = {name: str(value) for name, value in optional.items() if value is not None}
        with tempfile.NamedTemporaryFile("w", dir=folder.parent, encoding="utf-8") as cases:
            cases.write(phase.cases)
            cases.flush()
            arguments = [phase.main, phase.mode, cases.name]
            log, printed = _run(arguments, folder, self._environment | variables, phase.timeout)
        if not phase.is_control:
            sys.stdout.write(printed)
        return log


def _run(
    arguments: Sequence[str], folder: Path, environment: dict[str, str], timeout: float
) -> tuple[PhaseLog, str]:
    """Run Python with `arguments`. Return its log, and what it printed up to any traceback."""
    pipes = [os.pipe() for _ in range(3)]
    (_, log_end), (_, stdout_end), (_, stderr_end) = pipes
    outputs = log, stdout, stderr = (
        BoundedOutput(_MAX_LOG_BYTES),
        BoundedOutput(),
        BoundedOutput(1 << 15),
    )
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for (readable, writable), output in zip(pipes, outputs, strict=True):
            stack.callback(os.close, readable)
            stack.callback(os.close, writable)
            selector.register(readable, selectors.EVENT_READ, output)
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
        workers: set[int] = set()
        for tick in itertools.count():
            if process.poll() is not None or time.monotonic() >= deadline:
                break
            if tick % 40 == 0:  # seldom, so as not to disturb a timing
                workers |= spawned_workers(process.pid)
            if _read(selector, wait=0.02) and _last_crash(stderr.text, pool_only=True):
                break
        status = process.poll()
        has_lost_worker = status is None and bool(workers - spawned_workers(process.pid))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for _ in range(16):  # bounded, since a surviving daemon may keep writing to a pipe
            _read(selector, wait=0)
    before_traceback = stderr.text
    for marker in ("multiprocessing.pool.RemoteTraceback", "Traceback (most recent", _FATAL):
        before_traceback = before_traceback.partition(marker)[0]
    was_killed = status is None or status < 0
    crash = _last_crash(stderr.text, pool_only=status is None) if was_killed else ""
    ended = PhaseLog(status, log.text, stderr.text, crash, has_lost_worker and not crash)
    return ended, stdout.text + before_traceback


def _last_crash(stderr: str, pool_only: bool) -> str:
    """The last crash that faulthandler printed (with `pool_only`, in a pool worker), if any."""
    for dump in reversed(stderr.split(_FATAL)[1:]):
        stack = dump.partition("Current thread")[2].partition("\n\n")[0]
        if not pool_only or _MULTIPROCESSING_FRAME.findall(stack)[:1] == [("pool", "worker")]:
            return dump.partition("\n")[0] + "\n" + stack
    return ""


def _read(selector: selectors.BaseSelector, wait: float) -> bool:
    """Add what is waiting in the pipes to their outputs. Return whether there was anything."""
    events = selector.select(wait)
    for key, _ in events:
        key.data.add(os.read(key.fd, 1 << 16))
    return bool(events)
