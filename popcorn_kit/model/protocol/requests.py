"""The requests that the parent sends to a worker, and their limits."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.execbench import Definition, EntryPoint
from popcorn_kit.model.protocol.replies import Kept

# quick: the cache and every safe shortcut. ordinary: the cache alone. exact: cold, like the server.
BuildMode: TypeAlias = Literal["quick", "ordinary", "exact"]
# What is timed: the submission, or one of its baselines.
Subject: TypeAlias = Literal["submission", "eager", "compile", "empty", "read", "copy"]
# What can be kept of a case, and for how long.
Part: TypeAlias = Literal["input", "result"]
KEPT_SECONDS = 24 * 3600
# Before each phase the server runs the file once to build it, with this time limit.
WARM_UP_SECONDS = 120
# Seconds allowed for the kit's and the problem's code. --timeout limits only the submission.
INTERNAL_TIMEOUT = 600
# Without a GPU: the share of memory for tensors. The rest is for operators' temporaries.
SHARE_OF_MEMORY = 0.75
# The share of a GPU's memory that the driver, a context and its libraries may take.
OVERHEAD_SHARE = 0.05
# How a request uses the device. held: the parent has a turn for it already.
Access: TypeAlias = Literal["shared", "alone", "held"]


@dataclass(frozen=True)
class InTurn:
    """Wait in the device's queue, and then serve `request`."""

    request: object
    access: Access
    label: str  # what those who wait behind it are told
    may_step_aside: bool = True  # for a build


def innermost(request: object) -> object:
    """The request itself, without wrappers such as InTurn and Limited."""
    return innermost(inner) if (inner := getattr(request, "request", None)) else request


@dataclass(frozen=True)
class Prepare:
    """Create the CUDA context while the next requests are served. There is no reply."""

    imports: tuple[str, ...] = ()  # slow modules that the next run is likely to need
    is_idle: bool = False  # whether no request is about to follow, so that more is worth loading


@dataclass(frozen=True)
class Open:
    """Import the staged problem."""

    has_contract: bool = True
    evaluator: str | None = None  # the evaluator's file
    definition: Definition | None = None  # of a SOL-ExecBench problem


@dataclass(frozen=True)
class Inspect:
    """Ask the contract about cases, without running them."""

    specs: tuple[Spec, ...]


@dataclass(frozen=True)
class Measure:
    """Size a case by running the problem's code. Without a GPU, it may cache placeholders."""

    spec: Spec


@dataclass(frozen=True)
class Limited:
    """Run `request`, and stop each call of the submission after `work` in the emulator."""

    request: object
    work: float


@dataclass(frozen=True)
class Reusing:
    """Run `request` without repeating the problem's own slow work."""

    request: object
    slow_parts: tuple[Part, ...]  # to ask the parent for, with Wanted
    result_form: str  # this and the next as in Costs
    compares_elements: bool
    slow_check_seconds: float  # a checker that takes longer is not run again on the same bytes


@dataclass(frozen=True)
class Keep:
    """Make a part of a case, and write it to a file. Only for a worker without a submission."""

    spec: Spec
    part: Part
    bytes_needed: int
    input: Kept | None = None  # for the result to be made from
    is_single_use: bool = False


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
    has_kernels: bool  # in any language
    line_info: bool = False  # compile with line information and ptxas's resource report
    entry: str | None = "custom_kernel"  # None if only an evaluator knows what to call
    warm_up_case: Spec | None = None  # a small one, for the reference to run during a build
    imports_packages: bool = False  # any that may look for the CUDA driver by themselves
    is_for_board: bool = False  # whether the server's way of building applies
    # Names for what its runs have needed, the most specific first. None: build nothing ahead.
    known_as: tuple[str, ...] | None = None
    solution: EntryPoint | None = None  # for SOL-ExecBench, whose files are staged as they are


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
    includes_probe: bool = False  # whether its first two calls are a Probe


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
    bytes_moved: int = 0  # for the copy floor; sizing the case again could run the reference
    cases_averaged: int = 1  # by the score, which then needs less precision of each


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
