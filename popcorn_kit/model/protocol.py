"""The records that a worker and its parent exchange, one JSON line each."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from popcorn_kit.base.codec import Codec
from popcorn_kit.model import difference, result
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.result import BuildStep, Environment, KernelResources, Launch, Span

# With the cache and every safe shortcut; with the cache alone; as the server does, from nothing.
BuildMode: TypeAlias = Literal["quick", "ordinary", "exact"]
Subject: TypeAlias = Literal["submission", "eager", "compile", "empty", "read", "copy"]
# Before each phase the server runs the file once, to build it, and kills that after so long.
WARM_UP_SECONDS = 120
# Nothing says how much work an evaluator's case is, and a CPU takes minutes over some of 64 MiB.
UNKNOWN_ON_CPU_BYTES = 8 << 20


@dataclass(frozen=True)
class Prepare:
    """Create the CUDA context now. There is no reply."""

    in_background: bool = False  # while the next requests are served


@dataclass(frozen=True)
class Open:
    """Import the staged problem."""

    has_contract: bool = True


@dataclass(frozen=True)
class Inspect:
    """Ask the contract about cases, without running them."""

    specs: tuple[Spec, ...]


@dataclass(frozen=True)
class Describe:
    """Report the shapes and dtypes that the generator and the reference produce."""

    spec: Spec
    checks_reference: bool = False  # the reference must also pass as a submission


@dataclass(frozen=True)
class Load:
    """Import the staged submission."""

    sm: int  # what to compile for when there is no GPU
    build: BuildMode
    has_cuda: bool
    uses_triton: bool
    line_info: bool = False  # and ptxas's report
    entry: str | None = "custom_kernel"  # None if only an evaluator knows what to call


@dataclass(frozen=True)
class RunPhase:
    """Run the folder's own evaluator once."""

    main: str
    slot: str
    mode: str
    cases: str
    timeout: float
    seed: int | None = None
    gpus: int | None = None
    warms_up: bool = False  # by running the submission as a program first
    is_control: bool = False  # with the reference in the submission's place


@dataclass(frozen=True)
class PhaseLog:
    status: int | None  # None if it had to be killed
    text: str
    stderr: str
    death: str = ""  # the cause and the stack, if a signal has killed it or its pool's worker


@dataclass(frozen=True)
class Official:
    """One call, judged by the problem's own checker."""

    spec: Spec


@dataclass(frozen=True)
class Probe:
    """Calls on poisoned, guarded memory."""

    spec: Spec
    with_map: bool = False


@dataclass(frozen=True)
class Repeat:
    """Many calls, with new values at the same addresses."""

    spec: Spec
    seconds: float
    with_map: bool = False


@dataclass(frozen=True)
class Trace:
    """One call under the profiler."""

    spec: Spec


@dataclass(frozen=True)
class UncheckedCall:
    """One unchecked call, for an outside tool to watch."""

    spec: Spec


@dataclass(frozen=True)
class Time:
    spec: Spec
    subject: Subject = "submission"
    is_brief: bool = False  # where the score is an evaluator's


@dataclass(frozen=True)
class Sample:
    """A few of the ranked protocol's samples, with the seeds that follow the case's."""

    spec: Spec
    count: int


@dataclass(frozen=True)
class Release:
    """Give cached memory back to the GPU, for another worker's turn."""


@dataclass(frozen=True)
class Timeline:
    """Timed calls under the profiler."""

    spec: Spec


@dataclass(frozen=True)
class CountedCall:
    """One call between the marks at which Nsight Compute starts and stops."""

    spec: Spec


@dataclass(frozen=True)
class ProvisionalCompileError:
    """Sent for an error in a quick build, while the ordinary one is still to confirm it."""

    message: str
    source: str  # as compiled; empty if the error lies in a header
    line: int


@dataclass(frozen=True)
class Step:
    """Sent before each call of the submission, so that a crash or hang has a known case."""

    spec: Spec


@dataclass(frozen=True)
class Contract:
    rtol: float
    atol: float
    legal: str
    shape_steps: dict[str, int]
    fills: tuple[str, ...]
    edge_cases: dict[str, tuple[Spec, ...]]


@dataclass(frozen=True)
class Opened:
    environment: Environment
    contract: Contract
    gpu_count: int = 0


@dataclass(frozen=True)
class CaseInfo:
    spec: Spec
    legal: bool
    read_bytes: int
    written_bytes: int
    flops: int

    @property
    def bytes_moved(self) -> int:
        return self.read_bytes + self.written_bytes


@dataclass(frozen=True)
class Inspected:
    cases: tuple[CaseInfo, ...]


@dataclass(frozen=True)
class Described:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tolerance: tuple[float, float] | None = None  # rtol and atol


@dataclass(frozen=True)
class Build:
    """Sent for each extension that the submission builds, whether or not that worked."""

    sources: dict[str, str]  # by file name, exactly as compiled
    targets: tuple[str, ...]
    resources: tuple[KernelResources, ...] = ()
    error: str | None = None
    steps: tuple[BuildStep, ...] = ()

    @property
    def cuda_source(self) -> str:
        return "\n".join(text for name, text in self.sources.items() if name.endswith(".cu"))


@dataclass(frozen=True)
class Symptom:
    code: str
    message: str
    difference: Difference | None = None
    warn_only: bool = False  # a fault only under a contract that the problem does not state


@dataclass(frozen=True)
class Observation:
    symptoms: tuple[Symptom, ...] = ()
    difference: Difference | None = None  # of a result that was right
    samples_us: tuple[float, ...] = ()
    launches: tuple[Launch, ...] = ()
    timelines: tuple[tuple[Span, ...], ...] = ()  # one for each call
    trace: str = ""  # in Chrome's format
    phase: PhaseLog | None = None


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    text: str


@dataclass(frozen=True)
class Fault:
    """An exception, in place of any other reply."""

    types: tuple[str, ...]  # its class, then the base classes
    message: str
    by_submission: bool
    frames: tuple[Frame, ...] = ()
    attributes: dict[str, str] = field(default_factory=dict)


_CODEC = Codec(vars(difference), vars(result), globals())


def encode(record: object) -> bytes:
    return _CODEC.dumps(record).encode() + b"\n"


def decode(line: bytes) -> Any:
    return _CODEC.loads(line)
