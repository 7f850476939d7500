"""The events that a worker reports while it serves a request, before its reply."""

import ast
from dataclasses import dataclass
from functools import lru_cache

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.protocol.replies import Emulation, Symptom
from popcorn_kit.model.protocol.requests import Part
from popcorn_kit.model.result import BuildStep, KernelResources

CALL_STATE_FILE = "call-state"  # in the worker's run folder
_parse_literal = lru_cache(1)(ast.literal_eval)  # one case is read hundreds of times in a row


@dataclass(frozen=True)
class CallState:
    """The submission's code has started or stopped, so that a crash or hang has a known case.

    The latest one is in CALL_STATE_FILE. Sending it would slow the timed call that comes next.
    """

    spec: Spec | None  # None for the import
    is_running: bool = True  # --timeout counts only then
    number: int = 0  # tells one call from the next

    def to_bytes(self) -> bytes:
        """Encode with `repr`, which runs far less code before a timed call than JSON."""
        return f"{self.is_running:d} {self.number} {self.spec!r}".encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "CallState":
        is_running, number, spec = content.decode().split(" ", 2)
        return cls(_parse_literal(spec), is_running == "1", int(number))


@dataclass(frozen=True)
class Build:
    """Sent for each build of the submission, whether or not that worked."""

    sources: dict[str, str]  # by file name, exactly as compiled
    targets: tuple[str, ...]
    resources: tuple[KernelResources, ...] = ()
    error: str | None = None
    steps: tuple[BuildStep, ...] = ()
    is_extension: bool = True  # or else the file has called NVRTC or nvcc by itself

    @property
    def cuda_source(self) -> str:
        return "\n".join(text for name, text in self.sources.items() if name.endswith(".cu"))


@dataclass(frozen=True)
class ProvisionalCompileError:
    """Sent when a quick build fails, before the ordinary build has confirmed the error."""

    message: str
    source: str  # as compiled; empty if the error lies in a header
    line: int


@dataclass(frozen=True)
class EmulatorStop:
    """Sent when the emulator ends a call. The request's reply must then be ignored."""

    symptom: Symptom
    emulation: Emulation


@dataclass(frozen=True)
class Guessing:
    """Sent when host code reads a placeholder value, which may cause the request's later faults."""


@dataclass(frozen=True)
class Waiting:
    """Sent several times a second while other runs have the device, and when the wait ends."""

    ahead: tuple[str, ...]  # their labels
    seconds: float  # since the last report


@dataclass(frozen=True)
class Crowding:
    """Sent at the start and the end of a turn, if the device has other users."""

    has_company: bool = False  # other runs of the kit are using it, or waiting for it
    others_bytes: int = 0  # the GPU's memory that is in use, apart from this worker's tensors
    has_run_out: bool = False  # an allocation has failed, even if the error was caught
    is_hoarding: bool = False  # the worker cannot free enough memory for the others


@dataclass(frozen=True)
class Wanted:
    """Sent for a slow part of a case. The worker then waits for the parent's Offer."""

    spec: Spec
    part: Part
    is_missing: bool = False  # no file was offered, or it is gone or changed: have one made


@dataclass(frozen=True)
class Progress:
    """Sent now and then during long work in the emulator."""

    text: str
