"""The result of evaluating one submission. Terminal and JSON output are views of it."""

import statistics
from dataclasses import dataclass, field

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.coverage import Coverage
from popcorn_kit.model.findings import Finding, Verdict, verdict_of
from popcorn_kit.model.host_time import OwnTime
from popcorn_kit.model.score_basis import ScoreBasis
from popcorn_kit.model.stats import RANKINGS, spread, standard_error

# If a finding with one of these codes is `not-run`, the cases that passed prove nothing.
_VOIDING_CODES = ("interrupted", "never-launched", "wrong-gpu")


@dataclass(frozen=True)
class Environment:
    device: str  # "cuda" or "cpu"
    name: str
    python: str
    torch: str
    memory_bytes: int = 0
    uuid: str | None = None
    sm: int | None = None
    multiprocessors: int | None = None
    peak_bytes_per_s: float | None = None
    cuda: str | None = None
    driver: str | None = None
    nvcc: str | None = None
    l2_bytes: int = 0
    emulated_gpu: str | None = None  # the card whose PTX has run on this CPU

    @property
    def emulated(self) -> bool:
        return self.emulated_gpu is not None


@dataclass(frozen=True)
class KernelResources:
    """What ptxas reports for one kernel."""

    name: str
    target: str
    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int


@dataclass(frozen=True)
class BuildStep:
    """How one source file of an extension was compiled."""

    source: str
    cached: bool
    shortcuts: tuple[str, ...]  # no-headers, slim-headers, one-architecture, side-by-side
    seconds: float


@dataclass(frozen=True)
class Span:
    """A kernel or a copy in a trace. `start_us` is relative to where the timer would start."""

    name: str
    start_us: float
    duration_us: float


@dataclass(frozen=True)
class Launch:
    name: str
    count: int
    total_us: float


@dataclass(frozen=True)
class Floor:
    name: str
    us: float


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]  # by their paths below a common folder, the .py first
    bundle: str  # the single bundled file that ran
    is_solution: bool | None = None  # True if the bundle is a SOL-ExecBench solution's JSON


@dataclass(frozen=True)
class Reported:
    """One case's times, as a folder's own evaluator reports them."""

    mean_us: float
    runs: int | None = None
    error_us: float | None = None  # the standard error of the mean
    best_us: float | None = None
    worst_us: float | None = None
    is_median: bool | None = None  # True if the evaluator ranks by that, so `mean_us` holds it


@dataclass(frozen=True)
class Benchmark:
    spec: Spec
    samples_us: tuple[float, ...]  # may be empty only if `reported` is set
    scored: bool
    bytes_moved: int
    # The baselines' medians: eager, compile, empty, read, copy.
    rivals_us: dict[str, float] = field(default_factory=dict)
    floor: Floor | None = None
    reported: Reported | None = None
    clock_note: str | None = None  # why the kit's timer took the samples, instead of the board's
    eager_age_s: float | None = None  # of PyTorch's time, if an earlier run has measured it
    # Both are None if the clock does not show the host's part in the samples.
    own: OwnTime | None = None
    waits_us: tuple[float, ...] | None = None  # how long the GPU waited for the host in each sample

    @property
    def kernel_us(self) -> float | None:
        """The mean without the waits for the host."""
        return self.own.kernel_us if self.own else None

    @property
    def host_us(self) -> float | None:
        """How much the waits for the host add to the mean."""
        return statistics.fmean(self.waits_us) if self.waits_us else None

    @property
    def mean_us(self) -> float:
        """The mean as the board computes it: the evaluator's, if one has reported it."""
        return self.reported.mean_us if self.reported else statistics.fmean(self.samples_us)

    @property
    def error_us(self) -> float:
        if self.reported:
            return self.reported.error_us or 0
        return standard_error(self.samples_us)

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us or [self.mean_us])

    @property
    def sample_statistics(self) -> dict[str, float | None]:
        """The statistics that need samples, by name. All are None if there are no samples."""
        names = ("median_us", "p10_us", "p90_us", "gb_per_s")
        if not self.samples_us:
            return dict.fromkeys(names)
        figures = (self.median_us, *spread(self.samples_us), self.gb_per_s)
        return dict(zip(names, figures, strict=True))

    @property
    def gb_per_s(self) -> float:
        return self.bytes_moved / self.median_us / 1e3

    def speedup_over(self, rival: str) -> float | None:
        """The speedup over the named baseline, or None if that was not timed."""
        return self.rivals_us[rival] / self.median_us if rival in self.rivals_us else None


@dataclass(frozen=True)
class Margin:
    """How close a right result on an official case came to being wrong."""

    spec: Spec
    tolerance_used: float | None  # None if the checker has no tolerance that the kit can see
    report: str = ""  # what the checker said of it


@dataclass(frozen=True)
class SolScore:
    """SOL-ExecBench's score: 0.5 at its baseline's time, and 1 at the speed-of-light bound."""

    score: float | None = None  # the mean of `cases`
    cases: tuple[float, ...] = ()  # one for each workload
    why_none: str = ""


@dataclass(frozen=True)
class Result:
    file: str
    problem: str
    board: str | None
    source_sha256: str
    findings: tuple[Finding, ...]
    environment: Environment | None = None
    cases_run: int = 0
    cases_skipped: int = 0
    tolerance_used: float | None = None
    benchmarks: tuple[Benchmark, ...] = ()
    score_us: float | None = None
    launches: tuple[Launch, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    output: str = ""
    builds: tuple[BuildStep, ...] = ()
    cold_import_s: float | None = None  # from the start of Python, when built as on the server
    largest_difference: float | None = None  # from the reference, over right and wrong results
    score_basis: ScoreBasis = field(default_factory=ScoreBasis)
    sources: Sources | None = None  # None if a file is too large, or not UTF-8
    selection: tuple[Spec, ...] | None = None  # the only cases that were run, under --case
    skipped: tuple[Spec, ...] | None = None  # the cases that could not run whole here
    coverage: Coverage | None = None  # None if the run was not a check, or never reached a device
    target: str | None = None  # as for --on; None if nothing ran on another target
    margins: tuple[Margin, ...] | None = None  # None if no official case passed
    sol: SolScore | None = None  # for a SOL-ExecBench problem

    @property
    def scoring(self) -> str:
        return self.score_basis.text

    @property
    def kernel_us(self) -> float | None:
        """The score without the waits for the host, or None if no scored case shows them."""
        scored = [each for each in self.benchmarks if each.scored]
        if self.score_us is None or not any(each.own for each in scored):
            return None
        times = [each.kernel_us or each.mean_us for each in scored]
        return min(RANKINGS[self.score_basis.ranking_by](times), self.score_us)

    @property
    def host_us(self) -> float | None:
        """How much the waits for the host add to the score."""
        return self.score_us and self.kernel_us and self.score_us - self.kernel_us

    @property
    def clock_note(self) -> str | None:
        return next((each.clock_note for each in self.benchmarks if each.clock_note), None)

    @property
    def verdict(self) -> Verdict:
        by_findings = verdict_of(self.findings)
        if by_findings == "fail" or self.coverage is None:
            return by_findings
        if not self._has_run:
            return "not-run"
        return "pass" if by_findings == "pass" and self.coverage.is_complete else "partial"

    @property
    def official(self) -> Verdict:
        by_findings = verdict_of(tuple(finding for finding in self.findings if finding.official))
        is_covered = self.coverage is None or self.coverage.is_official
        return "not-run" if by_findings == "pass" and not is_covered else by_findings

    def gate(self, official_only: bool) -> Verdict:
        """The verdict that decides the exit code."""
        return self.official if official_only else self.verdict

    def is_accepted(self, official_only: bool) -> bool:
        """Whether cases ran whole and were right, so that the file's times are worth having."""
        return self.gate(official_only) != "fail" and self._has_run

    @property
    def _has_run(self) -> bool:
        is_void = any(f.code in _VOIDING_CODES and f.effect == "not-run" for f in self.findings)
        return self.coverage is not None and self.coverage.has_whole_case and not is_void
