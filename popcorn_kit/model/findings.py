"""Findings: what the kit has to say about a submission. docs/findings.md explains each code."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference

Effect: TypeAlias = Literal["fail", "not-run", "warn"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)  # the gravest first
Verdict: TypeAlias = Literal["pass", "partial", "fail", "not-run"]
PASS_OR_PARTIAL = ("pass", "partial")
# A finer reason than a finding's code gives. Only the kit reads it: JSON output omits it.
Cause: TypeAlias = Literal[
    "killed",  # a process was ended from outside, so another try may work
    "assertion",  # the source rejected its knob values, by #error or a static or early assert
    "mistake",  # an error at the file's own line that no machine could cause, such as a NameError
    "may-pass-on-server",  # a real fault, such as a race, that the server's run may not show
    "too-much-work",
    "too-little-memory",
]

# The values of `Finding.trigger` that code compares against.
SECRET_SEED, OUTSIDE_CONTRACT = "a secret seed", "outside the contract"
UNSCORED = "the unscored benchmark cases"

# The failures that rounding alone can cause.
ROUNDING_CODES = ("wrong-values", "evaluator-failed", "flaky-result")

# Codes are stable: scripts match on them.
CODES = frozenset(
    {
        # The server's static rules
        *("empty-file", "too-large", "not-utf8", "file-name", "banned-word", "kernelguard"),
        *("header-rejected", "header-ignored", "header-missing", "header-board", "header-gpu"),
        *("bom", "server-import", "local-file", "disguised-word"),
        # Faults
        *("syntax-error", "no-custom-kernel", "compile-error", "exception", "cuda-error"),
        *("out-of-memory", "crash", "exited", "timeout", "endless-output", "interrupted"),
        "wrong-gpu",
        # The result
        *("wrong-values", "result-type", "result-shape", "result-dtype", "result-device"),
        *("near-tolerance", "evaluator-failed", "fails-other-input", "tolerated-errors"),
        "tighter-tolerance",
        # Memory
        *("unwritten-output", "uninitialised-read", "write-overrun", "read-overrun"),
        *("input-changed", "memcheck", "racecheck", "initcheck"),
        # Found by the emulator
        *("misaligned-access", "illegal-instruction", "race", "divergent-barrier", "deadlock"),
        "call-refused",
        # State between calls
        *("stale-result", "flaky-result", "order-dependent", "reused-output"),
        # Times
        *("side-stream", "patched-harness", "below-floor", "never-launched", "slow-build"),
        *("uneven-launches", "extra-thread"),
        # Comparing and profiling
        *("gpu-throttled", "gpu-shared", "uneven-times", "host-delays", "no-counters"),
        # Tuning
        *("no-gain", "range-edge", "board-slower", "mixed-gpus", "worker-lost"),
        # This machine
        *("needs-gpu", "missing-dependency", "case-skipped", "check-skipped"),
        *("needs-hardware", "problem-error", "not-emulated", "machine-error", "kit-error"),
    }
)


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    effect: Effect = "fail"
    official: bool = False  # whether it also decides the official verdict
    file: str | None = None
    line: int | None = None
    case: Spec | None = None
    trigger: str | None = None  # the kind of input that shows it
    detail: str = ""  # a traceback, or a tool's output
    difference: Difference | None = None
    replay: str | None = None  # a shell command that reproduces it
    cause: Cause | None = None

    def __post_init__(self) -> None:
        if self.code not in CODES:
            raise ValueError(f"unknown finding code {self.code!r}")

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.effect == "fail" else "warning"

    @property
    def is_rounding(self) -> bool:
        """Whether it shows a result that is off by no more than rounding can explain."""
        return bool(self.difference and self.difference.is_rounding)


def skipped(cause: Cause, case: Spec | None) -> Finding:
    """The finding for a case that is too large here."""
    what = "The case" if case else "Importing the file"
    if cause == "too-much-work":
        message = f"{what} is too much work without a GPU. --full lifts that limit."
    else:
        message = f"{what} needs more memory than there is here, with the kit's own copies."
    return Finding("case-skipped", message, "not-run", case=case, cause=cause)


def verdict_of(findings: tuple[Finding, ...]) -> Verdict:
    effects = {finding.effect for finding in findings}
    if "fail" in effects:
        return "fail"
    return "not-run" if "not-run" in effects else "pass"
