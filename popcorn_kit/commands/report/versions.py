"""A file's versions, from the summaries of its runs alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from popcorn_kit.history import Summary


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
        """Its runs, those first that say most about it: a failure, or else a whole check's pass."""
        order = {"fail": 0, "pass": 1, "not-run": 3}
        return sorted(self.runs, key=lambda r: (order[r.verdict] + (r.kind == "profile"), -r.id))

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
            held, passed = version, version if run.verdict == "pass" else passed
    return list(versions.values())
