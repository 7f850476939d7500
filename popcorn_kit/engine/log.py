"""The log of one run of a submission. The result is a pure function of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from popcorn_kit.engine.steps import Kind, Outcome, Step, note
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import Build
from popcorn_kit.model.result import Environment, Launch
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission


class Entry(NamedTuple):
    step: Step
    outcome: Outcome


@dataclass(frozen=True)
class Scope:
    """What must have run for a pass."""

    cases: tuple[Spec, ...]
    strict_checks: tuple[Kind, ...] = ()


@dataclass
class Log:
    submission: Submission
    options: Options
    context: RunContext
    static: list[Finding] = field(default_factory=list)  # from the server's rules
    scope: Scope | None = None  # None if the run is not a check, such as a profile
    entries: list[Entry] = field(default_factory=list)
    environment: Environment | None = None
    output: str = ""
    builds: list[Build] = field(default_factory=list)
    cold_import_s: float | None = None
    launches: tuple[Launch, ...] = ()
    last_case: Spec | None = None
    phase: str | None = None  # the evaluator's phase, if one was running at the end

    def note(self, *findings: Finding, is_official: bool = False) -> None:
        self.entries.append(Entry(note(*findings, is_official=is_official), Outcome(findings)))

    def scratch(self) -> "Log":
        """An empty log, for a plan whose outcomes count only through what it returns."""
        return Log(self.submission, self.options, self.context)

    def standing(self) -> list[Entry]:
        """The entries that count: without diagnosis, scouting and superseded findings."""
        explained = [finding for step, _ in self.entries for finding in step.explains]

        def rest(outcome: Outcome) -> Outcome:
            findings = (f for f in outcome.findings if not any(f is each for each in explained))
            return Outcome(tuple(findings), outcome.observation, outcome.benchmarks)

        return [
            Entry(step, rest(outcome))
            for step, outcome in self.entries
            if step.kind not in ("diagnosis", "scout")
        ]

    def failed(self) -> list[Entry]:
        """The entries that hold a fault of the submission."""
        return [each for each in self.standing() if each.outcome.failures and not each.step.excuse]

    def has_passed(self, kind: Kind, spec: Spec | None = None) -> bool:
        """Whether a step of this kind has passed, on that case if one is given."""
        return any(
            step.kind == kind and outcome.passed and (spec is None or spec in step.covers)
            for step, outcome in self.entries
        )
