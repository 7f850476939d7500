"""A file's versions, from the summaries of its runs alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from popcorn_kit.history import Summary
from popcorn_kit.model.findings import PASS_OR_PARTIAL


@dataclass(eq=False)
class Version:
    """One source text of one file, with all its runs."""

    number: int
    before: "Version | None"  # the file's previous version, when this one first ran
    last_passed: "Version | None"  # the latest earlier version that passed
    is_on_named_cases: Callable[[Summary], bool]  # a function, since it loads the run
    runs: list[Summary] = field(default_factory=list)  # the oldest first

    @property
    def anchor(self) -> str:
        return f"run-{self.runs[0].id}"

    @property
    def decisive(self) -> list[Summary]:
        """The version's runs: failures first, then checks by how much passed, then profiles."""
        order = ("fail", "pass", "partial", "named cases", "profile", "not-run")
        has_partial = any(run.verdict == "partial" for run in self.runs)

        def rank(run: Summary) -> tuple[int, int]:
            if run.verdict == "pass" and run.kind == "profile":
                return order.index("profile"), -run.id
            if run.verdict == "pass" and has_partial and self.is_on_named_cases(run):
                return order.index("named cases"), -run.id
            return order.index(run.verdict), -run.id

        return sorted(self.runs, key=rank)

    @property
    def verdict(self) -> str:
        return self.decisive[0].verdict


def versions_of(
    runs: Sequence[Summary],
    is_winner: Callable[[Summary], bool],
    is_on_named_cases: Callable[[Summary], bool],
) -> list[Version]:
    """A file's versions, in the order of their first runs.

    A search's winner is a version too, but is no later version's predecessor.
    """
    versions: dict[str, Version] = {}
    held = passed = None
    for run in runs:
        if run.source_sha256 not in versions:
            versions[run.source_sha256] = Version(
                len(versions) + 1, held, passed, is_on_named_cases
            )
        version = versions[run.source_sha256]
        version.runs.append(run)
        if not is_winner(run):
            held, passed = version, version if run.verdict in PASS_OR_PARTIAL else passed
    return list(versions.values())
