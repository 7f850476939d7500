"""A worker's replies, and the records inside them."""

from dataclasses import dataclass, field

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.host_time import HostLog
from popcorn_kit.model.lines import Counts, Listing
from popcorn_kit.model.result import Environment, KernelResources, Launch, Reported, Span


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
    libraries: str = ""  # a hash of the installed packages, and of the variables that steer them


@dataclass(frozen=True)
class Costs:
    """What the problem's own code has taken for a case on a GPU."""

    generator_seconds: float
    reference_seconds: float
    result_form: str  # the result's shapes, dtypes and devices, if the input's shapes decide them
    compares_elements: bool  # whether the checker uses the reference's result


@dataclass(frozen=True)
class CaseInfo:
    spec: Spec
    legal: bool
    read_bytes: int
    written_bytes: int
    flops: int | None  # None if unknown
    work: float = 0  # without a GPU: the work of making the case and checking one result
    peak_bytes: int = 0  # without a GPU: the most that the generator or the reference holds
    is_out_of_memory: bool = False  # the problem's own code ran out, so the size is unknown
    form: str = ""  # without a contract: the shapes of the input's tensors, and its integers
    costs: Costs | None = None  # without a contract

    @property
    def bytes_moved(self) -> int:
        return self.read_bytes + self.written_bytes

    @property
    def is_measured(self) -> bool:
        """Whether the problem's code has run to its end. A failure may be the machine's fault."""
        return self.legal and not self.is_out_of_memory

    @property
    def checking_work(self) -> int:
        """Without a GPU: the part of `work` that goes into checking a result."""
        return 2 * self.written_bytes

    def is_within(self, limit_bytes: float, flops: float) -> bool:
        return self.moves_at_most(limit_bytes) and (self.flops or 0) <= flops

    def moves_at_most(self, limit_bytes: float) -> bool:
        return not self.is_out_of_memory and self.bytes_moved <= limit_bytes


@dataclass(frozen=True)
class Inspected:
    cases: tuple[CaseInfo, ...]


@dataclass(frozen=True)
class Kept:
    """An input or a result in a file on the worker's machine."""

    fingerprint: str  # of the data; also the file's name
    layout: str  # how the file's bytes make up tensors, and those the data
    source: str = ""  # for a result: the fingerprint of its input
    is_single_use: bool = False  # whoever reads the file deletes it


@dataclass(frozen=True)
class Offer:
    """The reply to Keep, and the parent's answer to Wanted."""

    kept: Kept | None = None
    can_make: bool = False  # whether more can be made and kept


@dataclass(frozen=True)
class Described:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tolerance: tuple[float, float] | None = None  # rtol and atol
    # The input's shapes and settings as literals, by the expression that reads each from `data`.
    features: dict[str, str] = field(default_factory=dict)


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
    warn_only: bool = False  # it is no failure, or only a contract would make it one
    detail: str = ""
    lines: tuple[SourceLine, ...] = ()  # the faulting line, then that of any other thread involved
    may_pass_on_server: bool = False  # a GPU or the board's checker may not show it


@dataclass(frozen=True)
class Emulation:
    """What the emulator did during one request."""

    kernels: tuple[str, ...] = ()
    work: int = 0  # of the largest call; an estimate if that was cut short
    unchecked: tuple[str, ...] = ()  # where it cannot look for races
    has_autotuned: bool = False
    library_calls: tuple[str, ...] = ()  # the functions of cuBLAS and the like that have run


@dataclass(frozen=True)
class CountedSource:
    source: str  # as in SourceLine
    lines: tuple[tuple[int, Counts], ...]


@dataclass(frozen=True)
class Counted:
    sources: tuple[CountedSource, ...]
    blocks_run: int
    blocks: int
    kernels: tuple[KernelResources, ...] = ()  # those that were launched


@dataclass(frozen=True)
class ListedModule:
    sources: dict[str, str]  # by file name; each as in SourceLine
    listings: tuple[Listing, ...]


@dataclass(frozen=True)
class PhaseLog:
    """How an evaluator phase ended, with its result log in `text`."""

    status: int | None  # None if it had to be killed
    text: str
    stderr: str
    death: str = ""  # the cause and the stack, if a signal has killed it or its pool's worker
    has_lost_worker: bool = False  # it ran out of time after one of its pool's workers had gone


@dataclass(frozen=True)
class Observation:
    """The reply to a request that runs the submission or a baseline."""

    symptoms: tuple[Symptom, ...] = ()
    difference: Difference | None = None  # set only if the result was within the tolerance
    checker_report: str = ""  # what the board's checker said of a right result
    samples_us: tuple[float, ...] = ()
    reported: Reported | None = None  # the statistics, if the evaluator's function took the samples
    host: HostLog | None = None  # the host's part in the samples, if the clock lets it be seen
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
class QueueFailed:
    """The reply to any request, if the device's queue cannot be used."""

    message: str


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
