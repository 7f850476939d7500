"""The steps of a plan, and their outcomes."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import Observation
from popcorn_kit.model.result import Benchmark

T = TypeVar("T")

Kind: TypeAlias = Literal[
    "load",
    "note",  # findings that needed no call
    "call",  # a call that only serves a tool, such as a profiler
    "diagnosis",
    "scout",  # a likely failure, tried ahead of its turn
    # What the server does too
    "public",
    "kept-outputs",
    "timing",
    "secret",
    # The strict checks
    "probe",
    "repeat",
    "edge",
    "trace",
    "nearby",
    "whole-series",  # of kept outputs, noted only where it is left out
    # For a case that cannot run whole
    "smaller-batch",
    "sample",
]


@dataclass(frozen=True)
class Step:
    """One thing to run, with all that the verdict must know about it."""

    kind: Kind
    request: object  # a protocol request, or a function that returns an Outcome
    covers: tuple[Spec, ...] = ()  # the cases that need this step to count as run whole
    work: float = math.inf  # without a GPU: the limit for making the case, and for each call
    is_official: bool = False  # whether a failure would be one on the server too
    trigger: str | None = None  # the kind of input, for its findings
    excuse: str = ""  # if set, a failure is only a warning, for this reason
    is_fresh: bool = False  # whether it needs a process in which no call has been made
    explains: tuple[Finding, ...] = ()  # earlier findings that this step's findings supersede

    @property
    def spec(self) -> Spec | None:
        return getattr(self.request, "spec", None)


@dataclass(frozen=True)
class Outcome:
    findings: tuple[Finding, ...] = ()
    observation: Observation = field(default_factory=Observation)
    benchmarks: tuple[Benchmark, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The findings that fail the step. `patched-harness` does not, as the patch is undone."""
        return tuple(f for f in self.findings if f.effect == "fail" and f.code != "patched-harness")

    @property
    def obstacle(self) -> Finding | None:
        """What kept the step from running here."""
        return next((each for each in self.findings if each.effect == "not-run"), None)

    @property
    def passed(self) -> bool:
        return not (self.failures or self.obstacle)


# A plan yields steps and gets their outcomes, so that later steps can depend on earlier ones.
Plan: TypeAlias = Generator[Step, Outcome, T]


def note(*findings: Finding, is_official: bool = False, explains: tuple[Finding, ...] = ()) -> Step:
    """A step that only puts findings in the log."""
    return Step("note", lambda: Outcome(findings), is_official=is_official, explains=explains)


@dataclass
class StoppedError(Exception):
    """What was asked cannot be done, for the reasons in `findings`."""

    findings: list[Finding]
