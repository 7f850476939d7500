"""A file's versions, from the summaries of its runs alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from popcorn_kit.history import Summary
from popcorn_kit.model.findings import ALL_RIGHT


@dataclass(eq=False)
class Version:
    """One source text of one file, with all its runs."""

    number: int
    before: "Version | None"  # the one that the file held when this one first ran
    last_passed: "Version | None"  # the same, among those that passed
    runs: list[Summary] = field(default_factory=list)  # the oldest first

    @property
    def anchor(self) -> str:
        return f"run-{self.runs[0].id}"

    @property
    def decisive(self) -> list[Summary]:
        """Its runs: failures first, then the checks that passed most, and then profiles."""
        order = ("fail", "pass", "partial", "profile", "not-run")

        def rank(run: Summary) -> tuple[int, int]:
            is_profile = run.kind == "profile" and run.verdict == "pass"
            return order.index("profile" if is_profile else run.verdict), -run.id

        return sorted(self.runs, key=rank)

    @property
    def verdict(self) -> str:
        return self.decisive[0].verdict


def versions_of(runs: Sequence[Summary], is_winner: Callable[[Summary], bool]) -> list[Version]:
    """In the order in which they first ran. A search's winner is not what the file then holds."""
    versions: dict[str, Version] = {}
    held = passed = None
    for run in runs:
        if run.source_sha256 not in versions:
            versions[run.source_sha256] = Version(len(versions) + 1, held, passed)
        version = versions[run.source_sha256]
        version.runs.append(run)
        if not is_winner(run):
            held, passed = version, version if run.verdict in ALL_RIGHT else passed
    return list(versions.values())
