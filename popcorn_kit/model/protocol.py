"""The records that a worker and its parent exchange, one JSON line each."""

import ast
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from popcorn_kit.base.codec import Codec
from popcorn_kit.model import difference, lines, result
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.lines import Counts, Listing
from popcorn_kit.model.result import BuildStep, Environment, KernelResources, Launch, Reported, Span

# quick: the cache and every safe shortcut. ordinary: the cache alone. exact: cold, like the server.
BuildMode: TypeAlias = Literal["quick", "ordinary", "exact"]
# What is timed: the submission, or one of its baselines.
Subject: TypeAlias = Literal["submission", "eager", "compile", "empty", "read", "copy"]
# Before each phase the server runs the file once to build it, with this time limit.
WARM_UP_SECONDS = 120
# Seconds allowed for the kit's and the problem's code. --timeout limits only the submission.
INTERNAL_TIMEOUT = 600
# What tensors may take of a machine without a GPU. An operator has temporaries of its own.
SHARE_OF_MEMORY = 0.75
STEP_FILE = "step"  # in the worker's run folder


@dataclass(frozen=True)
class Prepare:
    """Create the CUDA context now. There is no reply."""

    in_background: bool = False  # while the next requests are served
    imports: tuple[str, ...] = ()  # slow modules that the next run is likely to need


@dataclass(frozen=True)
class Open:
    """Import the staged problem."""

    has_contract: bool = True
    evaluator: str | None = None  # its file


@dataclass(frozen=True)
class Inspect:
    """Ask the contract about cases, without running them."""

    specs: tuple[Spec, ...]


@dataclass(frozen=True)
class Measure:
    """Size a case by running the problem's code. Without a GPU, placeholders may stay behind."""

    spec: Spec


@dataclass(frozen=True)
class Limited:
    """A request whose every call of the submission may do only so much work in the emulator."""

    request: object
    work: float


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
    has_kernels: bool  # in CUDA or Triton
    line_info: bool = False  # compile with line information and ptxas's resource report
    entry: str | None = "custom_kernel"  # None if only an evaluator knows what to call
    warm_up_case: Spec | None = None  # a small one, for the reference to run during a build
    is_for_board: bool = False  # whether the server's way of building applies


@dataclass(frozen=True)
class RunPhase:
    """Run the folder's own evaluator once."""

    main: str  # the evaluator's file
    slot: str  # the file name under which it expects the submission
    mode: str
    cases: str  # the text of its case file
    timeout: float
    seed: int | None = None
    gpus: int | None = None
    warms_up: bool = False  # first run the submission as a program, as the server does
    is_control: bool = False  # run the reference in place of the submission


@dataclass(frozen=True)
class PhaseLog:
    """How an evaluator phase ended, with its result log in `text`."""

    status: int | None  # None if it had to be killed
    text: str
    stderr: str
    death: str = ""  # the cause and the stack, if a signal has killed it or its pool's worker
    has_lost_worker: bool = False  # it ran out of time after one of its pool's workers had gone


@dataclass(frozen=True)
class Official:
    """One case, judged by the evaluator's test function, or else by the problem's checker."""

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
    calls: int  # but at least one for each input
    with_map: bool = False


@dataclass(frozen=True)
class CountKeptOutputs:
    """Ask how many outputs the evaluator keeps on this case before it checks the first."""

    spec: Spec


@dataclass(frozen=True)
class KeepOutputs:
    """Calls whose outputs are all kept, and then a check of the first."""

    spec: Spec
    calls: int


@dataclass(frozen=True)
class Sample:
    """One call in the emulator at the case's real size, with some blocks of each launch."""

    spec: Spec
    has_values: bool  # whether to make the true input, or else placeholders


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
    """Time the submission or a baseline on one case, with the board's clock."""

    spec: Spec
    subject: Subject = "submission"
    count: int | None = None  # about this many samples, and no warm-up. None: a ranked run
    bytes_moved: int = 0  # the case's, for the copy. Sizing it again could run the reference


@dataclass(frozen=True)
class Release:
    """Give cached memory back to the GPU, for another worker's turn."""


@dataclass(frozen=True)
class Timeline:
    """Timed calls under the profiler."""

    spec: Spec


@dataclass(frozen=True)
class CountedCall:
    """One call between the markers that start and stop Nsight Compute's counters."""

    spec: Spec


@dataclass(frozen=True)
class CountLines:
    """One unchecked call in the emulator, which counts what each source line does."""

    spec: Spec
    sample: int  # each launch ends after about this many instructions, and is scaled up


@dataclass(frozen=True)
class ListCode:
    """Disassemble all that the submission has built for the emulated GPU so far."""

    as_ptx: bool = False


@dataclass(frozen=True)
class ProvisionalCompileError:
    """Sent when a quick build fails, before the ordinary build has confirmed the error."""

    message: str
    source: str  # as compiled; empty if the error lies in a header
    line: int


@dataclass(frozen=True)
class Step:
    """The submission's code has started or stopped, so that a crash or hang has a known case.

    The latest one is in STEP_FILE. Sending it would slow the timed call that comes next.
    """

    spec: Spec | None  # None for the import
    is_running: bool = True  # --timeout counts only then
    number: int = 0  # tells one call from the next

    def to_bytes(self) -> bytes:
        """A Python literal, which takes far less code to make than JSON does."""
        return repr((self.spec, self.is_running, self.number)).encode()

    @classmethod
    def from_bytes(cls, literal: bytes) -> "Step":
        return cls(*ast.literal_eval(literal.decode()))


@dataclass(frozen=True)
class Contract:
    """The problem's tolerance, legal inputs and edge cases."""

    rtol: float
    atol: float
    legal: str  # the legal inputs, in words
    shape_steps: dict[str, int]  # the keys that may be shrunk, each in multiples of its step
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
    flops: int | None  # None if unknown
    work: float = 0  # without a GPU: that of making the case once and checking one result
    peak_bytes: int = 0  # without a GPU: the most that the generator or the reference holds
    is_out_of_memory: bool = False  # the problem's own code ran out, so the size is unknown

    @property
    def bytes_moved(self) -> int:
        return self.read_bytes + self.written_bytes

    def is_within(self, limit_bytes: float, flops: float) -> bool:
        return self.moves_at_most(limit_bytes) and (self.flops or 0) <= flops

    def moves_at_most(self, limit_bytes: float) -> bool:
        return not self.is_out_of_memory and self.bytes_moved <= limit_bytes


@dataclass(frozen=True)
class Inspected:
    cases: tuple[CaseInfo, ...]


@dataclass(frozen=True)
class Described:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tolerance: tuple[float, float] | None = None  # rtol and atol
    # The input's shapes and settings as literals, by the expression that reads each from `data`.
    features: dict[str, str] = field(default_factory=dict)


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
class SourceLine:
    """A line of a kernel."""

    source: str  # as compiled; empty for the submission's own Python
    line: int


@dataclass(frozen=True)
class Symptom:
    """A defect that the worker saw. The session turns it into a finding."""

    code: str
    message: str
    difference: Difference | None = None
    warn_only: bool = False  # only a contract would make it a failure, and the problem has none
    detail: str = ""
    lines: tuple[SourceLine, ...] = ()  # its own, and then that of another thread involved
    may_pass_on_server: bool = False  # a GPU or the board's checker may not show it


@dataclass(frozen=True)
class EmulatorStop:
    """Sent when the emulator ends a call. Whatever the request then replies is of no meaning."""

    symptom: Symptom
    emulation: "Emulation"


@dataclass(frozen=True)
class Guessing:
    """Sent when host code reads a placeholder. No later fault of that request is certain."""


@dataclass(frozen=True)
class Progress:
    """Sent now and then during long work in the emulator."""

    text: str


@dataclass(frozen=True)
class Emulation:
    """What the emulator did during one request."""

    kernels: tuple[str, ...] = ()
    work: int = 0  # of the largest call. For one that was cut short, an estimate


@dataclass(frozen=True)
class CountedSource:
    source: str  # as in SourceLine
    lines: tuple[tuple[int, Counts], ...]


@dataclass(frozen=True)
class Counted:
    sources: tuple[CountedSource, ...]
    blocks_run: int
    blocks: int


@dataclass(frozen=True)
class ListedModule:
    sources: dict[str, str]  # by file name; each as in SourceLine
    listings: tuple[Listing, ...]


@dataclass(frozen=True)
class Observation:
    """The reply to a request that runs the submission or a baseline."""

    symptoms: tuple[Symptom, ...] = ()
    difference: Difference | None = None  # set only if the result was within the tolerance
    samples_us: tuple[float, ...] = ()
    reported: Reported | None = None  # the statistics, if the evaluator's function took the samples
    clock_note: str | None = None  # why the samples are not by the board's clock
    launches: tuple[Launch, ...] = ()
    timelines: tuple[tuple[Span, ...], ...] = ()  # one for each call
    trace: str = ""  # in Chrome's format
    phase: PhaseLog | None = None
    emulation: Emulation = Emulation()
    kept_outputs: int = 1
    counted: Counted | None = None
    modules: tuple[ListedModule, ...] = ()


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    text: str


@dataclass(frozen=True)
class Fault:
    """An exception in the worker, sent in place of the normal reply."""

    types: tuple[str, ...]  # its class, then the base classes
    message: str
    by_submission: bool
    frames: tuple[Frame, ...] = ()
    attributes: dict[str, str] = field(default_factory=dict)


_CODEC = Codec(vars(difference), vars(lines), vars(result), globals())


def encode(record: object) -> bytes:
    return _CODEC.dumps(record).encode() + b"\n"


def decode(line: bytes) -> Any:
    return _CODEC.loads(line)
