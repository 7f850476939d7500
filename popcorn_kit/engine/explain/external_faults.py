"""Recognising faults of the machine or of the kit, for which a submission is not to blame."""

import errno
import re
import signal

from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.findings import Cause, Finding
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.protocol import Fault, Frame, PhaseLog

# These signals come from another process, a resource limit, or a truncated mapped file.
_OUTSIDE_SIGNALS = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGXCPU, signal.SIGXFSZ, signal.SIGBUS),
)
_TOOL_WAS_STOPPED = re.compile(
    r"died due to signal|signal terminated program|died with <Signals|terminated with signal|"
    r"^(?:Killed|Terminated)\b|failed with error code -\d",
    re.MULTILINE,
)
_TOOL_LACKS_MEMORY = re.compile(r"memory exhausted|Cannot allocate memory|: out of memory")
_DIAGNOSTIC = re.compile(r"\b(?:error|fatal)\b[^\n:]{0,20}:", re.IGNORECASE)
_GPU_IS_UNUSABLE = re.compile(
    r"uncorrectable (?:ECC|NVLink) error|busy or unavailable|system not yet initialized|"
    r"driver version is insufficient|unsupported display driver|unsupported toolchain"
)
_MACHINE_ERRNOS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN),
    *(errno.EIO, errno.ESTALE, errno.EROFS, errno.EACCES, errno.EPERM),
)
_DAMAGED_FILE = {"JSONDecodeError", "UnpicklingError", "EOFError"}
_IN_KIT = re.compile(r"/popcorn_kit/(?:worker|emulator|base|model)/")
_IN_PYTHON = re.compile(r"^<frozen |/lib(?:64)?/python3[\d.]*/(?!(?:site|dist)-packages/)")
_AROUND_CTYPES = "/worker/emulation/runtime.py"
_AROUND_COMPILERS = ("/worker/turns.py", "/worker/outside_turns.py")
_BUILDING = re.compile(r"/popcorn_kit/worker/compile/|/cpp_extension\.py|/triton/compiler/")


def machine_error(what: str, detail: str = "", cause: Cause | None = None) -> Finding:
    message = f"{what}, which says nothing about your file. Run it again, and see `pk doctor`."
    return Finding("machine-error", message, "not-run", detail=detail.strip()[-2000:], cause=cause)


def of_build(log: str) -> Finding | None:
    """A finding if a build failed though no compiler objected to the code."""
    if (
        _TOOL_WAS_STOPPED.search(log)
        or _TOOL_LACKS_MEMORY.search(log)
        or not _DIAGNOSTIC.search(log)
    ):
        return machine_error("The compiler was stopped, or could not run", log, "killed")
    return None


def of_exception(fault: Fault, summary: str, is_own: bool) -> Finding | None:
    """A finding if the machine or the kit caused the exception.

    `is_own` says whether the innermost frame outside the standard library is the submission's.
    """
    frame = origin(fault)
    if _TOOL_WAS_STOPPED.search(fault.message):
        return machine_error("A compiler was stopped", summary, "killed")
    if _GPU_IS_UNUSABLE.search(fault.message):
        return machine_error("The GPU or its driver is not usable", summary)
    number = fault.attributes.get("errno", "")
    program = fault.attributes.get("filename", " ")
    lacks_program = number and "subprocess" in fault.frames[-1].file and " " not in program
    if lacks_program or number in map(str, _MACHINE_ERRNOS):
        return machine_error("The system refused a request", summary)
    if frame is None or is_own:
        return None
    # Some errors in the kit's code are the submission's: those that the kit raises in place of
    # torch or CUDA, and the TypeError from calling a custom_kernel with the wrong signature.
    is_deliberate = "RuntimeError" in fault.types or frame.text.startswith("raise")
    is_deliberate |= frame.file.endswith("/worker/submission.py")
    is_deliberate |= frame.function == "kernel" and "/worker/execbench/" in frame.file  # from C++
    if _IN_KIT.search(frame.file) and not is_deliberate:
        where = f"{frame.file.rpartition('/popcorn_kit/')[2]}:{frame.line}"
        message = f"The kit itself has failed, at {where}. Please report this. {summary}"
        return Finding("kit-error", message, "not-run")
    if _DAMAGED_FILE.intersection(fault.types):
        advice = "Delete its cache, such as ~/.triton/cache."
        return machine_error("A library read a damaged file", f"{summary} {advice}")
    return None


def origin(fault: Fault) -> Frame | None:
    """The innermost frame outside Python's own library, and the kit's mere wrappers."""
    frames = (each for each in fault.frames[::-1] if not _is_wrapper(each))
    return next((each for each in frames if not _IN_PYTHON.search(each.file)), None)


def _is_wrapper(frame: Frame) -> bool:
    is_around_compiler = frame.function == "wrapped" and frame.file.endswith(_AROUND_COMPILERS)
    return is_around_compiler or frame.file.endswith(_AROUND_CTYPES)


def of_phase(ended: PhaseLog, program: str) -> Finding | None:
    if ended.death.startswith("Bus error") or -(ended.status or 0) in _OUTSIDE_SIGNALS:
        return machine_error(f"{program} was ended from outside", ended.death, "killed")
    if ended.has_lost_worker:
        return machine_error(
            f"{program} timed out waiting for a process that had died", "", "killed"
        )
    return None


def of_lost_worker(loss: WorkerLostError, client: WorkerClient) -> Finding | None:
    if loss.reason == "ended" and loss.status is not None and -loss.status in _OUTSIDE_SIGNALS:
        name = signal.Signals(-loss.status).name
        hint = "The system sends it when memory runs out." if name == "SIGKILL" else ""
        return machine_error(f"The worker was ended by {name} from outside", hint, "killed")
    if loss.reason == "ended" and not client.is_in_submission:
        message = f"The worker ended with status {loss.status} outside the file's code."
        return Finding("kit-error", f"{message} Please report this.", "not-run", detail=loss.stack)
    if loss.reason == "timeout" and _BUILDING.search(loss.stack):
        message = (
            f"A build was still running after {client.timeout:g} s. This machine may be slower "
            "than the server, so raise --timeout."
        )
        return Finding("machine-error", message, "not-run")
    return None
