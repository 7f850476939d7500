"""Each file's history in the report (its story), with one entry (a chapter) for each version."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from popcorn_kit.history import Run, Summary
from popcorn_kit.history.outcomes import digest_of
from popcorn_kit.history.report.loading import Loader
from popcorn_kit.history.report.scores import Scores
from popcorn_kit.history.report.times import Scale, Times, VersionTime
from popcorn_kit.history.report.versions import Version, versions_of
from popcorn_kit.history.sources import diff_of
from popcorn_kit.model.findings import PASS_OR_PARTIAL, Finding
from popcorn_kit.model.result import Sources
from popcorn_kit.model.tuning import Tuning

_PAGE_VERSIONS, _MAX_VERSIONS = 600, 200  # on the whole page, and for one file


class Diff(NamedTuple):
    since: Version | None  # None for a search's base that has no run of its own
    diff: str


@dataclass(frozen=True)
class Chapter:
    """What the report shows of one version of a file."""

    version: Version
    run: Run | None  # the run that decides its verdict; None if all its records are damaged
    notes: tuple[str, ...]
    times: dict[Scale, VersionTime]  # the main one first
    change: Diff | None
    since_passing: Diff | None  # for a failing version: the diff from the last passing one
    since_timed: Diff | None  # from the version that it is timed against, unless `change` is that
    excused: tuple[Run, ...]  # its failed runs that do not count against it
    search: Run | None  # the search that it has won
    profile: Run | None
    has_source: bool  # whether the page shows its whole text
    is_partial: bool  # whether it has passed, but only on some cases
    is_best: bool  # among several versions, on the story's main scale
    is_latest: bool  # whether the file held it at its latest run

    @property
    def other_input_failures(self) -> list[Finding]:
        """The warnings of its check's brief audit, which leave the verdict as it is."""
        findings = self.run.result.findings if self.run else ()
        return [each for each in findings if each.code == "fails-other-input"]


@dataclass(frozen=True)
class Story:
    path: str
    problem: str
    runs: int
    versions: int
    chapters: tuple[Chapter, ...]  # the oldest first
    scales: tuple[Scale, ...]  # the main one first


def all_stories(
    loader: Loader, runs: Sequence[Summary], scores: Scores, linked_ids: set[int], limit: int
) -> tuple[list[Story], int]:
    """The stories of the `limit` latest files, and how many files are left out.

    The versions of `linked_ids`, which the page's tables link to, are always included.
    """
    by_file = defaultdict(list)
    for run in runs:
        by_file[run.problem, run.path].append(run)
    files = sorted(by_file.values(), key=lambda own: -own[-1].id)
    length = max(limit, min(_PAGE_VERSIONS // max(len(files[:limit]), 1), _MAX_VERSIONS))
    stories = [
        _StoryBuilder(loader, own, scores).make(length * (n < limit), linked_ids)
        for n, own in enumerate(files)
        if n < limit or any(run.id in linked_ids for run in own)
    ]
    return stories, len(files) - len(stories)


def won_search(run: Run | None) -> Tuning | None:
    """The run's search, if the run is of a winner other than the base."""
    tuning = run and run.tuning
    return tuning if tuning and tuning.best and tuning.best.speedup else None


def _has_figures(run: Run | None) -> bool:
    return bool(run and run.profile and (run.profile.conclusion or run.profile.counted))


class _StoryBuilder:
    def __init__(self, loader: Loader, runs: list[Summary], scores: Scores) -> None:
        self._loader, self._runs, self._scores = loader, runs, scores
        self._versions = versions_of(loader, runs, scores, self._is_winner)
        last = next((run for run in reversed(runs) if not self._is_winner(run)), None)
        self._held = next((version for version in self._versions if last in version.runs), None)

    def make(self, length: int, linked_ids: set[int]) -> Story:
        linked = {v for v in self._versions if any(run.id in linked_ids for run in v.runs)}
        latest = sorted(self._versions, key=lambda version: -version.runs[-1].id)[:length]
        checks = self._loader.all(version.decisive[0] for version in {*linked, *latest})
        times = Times(self._versions, self._scores, checks)
        shown = {*linked, *latest, *times.best.values()}
        chapters = (
            self._chapter(version, times, version in linked or version in latest[:1])
            for version in self._versions
            if version in shown
        )
        last = self._runs[-1]
        counts = len(self._runs), len(self._versions)
        return Story(last.path, last.problem, *counts, tuple(chapters), tuple(times.scales))

    def _is_winner(self, run: Summary) -> bool:
        return run.kind == "tune" and won_search(self._loader.one(run)) is not None

    def _chapter(self, version: Version, all_times: Times, has_source: bool) -> Chapter:
        search = self._loader.first(filter(self._is_winner, version.runs[:1]))
        from_base = self._search_change(search)
        times = all_times.of(version, from_base.since if from_base else version.before)
        local = (each.timing.run for each in times.values() if not each.timing.job)
        timed = list(local)[:1] if version.verdict in PASS_OR_PARTIAL else []
        run = self._loader.first([*timed, *version.decisive])
        change = from_base or self._change(version.before, run)
        shown = change.since if change else None
        main = next(iter(times.values()), None)
        timed_against = main.to_before.other if main and main.to_before else None
        passed = self._last_passed(version) if version.has_failed else None
        profiles = (each for each in reversed(version.runs) if each.kind == "profile")
        profile = next(filter(_has_figures, map(self._loader.one, profiles)), None)
        return Chapter(
            version,
            run,
            tuple(dict.fromkeys(each.note for each in version.runs if each.note)),
            times,
            change,
            None if passed in (shown, timed_against) else self._change(passed, run),
            None if timed_against is shown else self._change(timed_against, run),
            tuple(self._loader.all(version.excused)),
            search,
            profile,
            has_source or profile is not None,
            version.verdict == "pass" and not self._has_full_pass(version),
            all_times.is_best(version),
            version is self._held,
        )

    def _has_full_pass(self, version: Version) -> bool:
        passed = (run for run in version.runs if run.verdict in PASS_OR_PARTIAL)
        on_server = any(each.job.has_passed_tests for each in version.sent)
        return on_server or any(map(self._loader.is_whole_check, passed))

    def _last_passed(self, version: Version) -> Version | None:
        """The latest earlier version that passed a whole check, or else any check."""
        passed = version.last_passed
        while passed and (passed.has_failed or not self._has_full_pass(passed)):
            passed = passed.last_passed
        return passed or version.last_passed

    def _change(self, since: Version | None, run: Run | None) -> Diff | None:
        earlier = self._loader.first(since.runs) if since else None
        if not (earlier and earlier.result.sources and run and run.result.sources):
            return None
        labels = (f"run {each.summary.id}" for each in (earlier, run))
        return Diff(since, diff_of(earlier.result.sources, run.result.sources, *labels))

    def _version_with(self, sources: Sources) -> Version | None:
        digest = digest_of(sources.bundle)

        def has_them(version: Version) -> bool:
            if not sources.is_solution:
                return version.runs[0].source_sha256 == digest
            # A solution's digest is not its JSON's, which also has its name and its author.
            run = self._loader.first(version.runs)
            return run is not None and run.result.sources == sources

        return next(filter(has_them, reversed(self._versions)), None)

    def _search_change(self, search: Run | None) -> Diff | None:
        """A winner's difference from the text that its search began with."""
        tuning = won_search(search)
        if not (search and tuning and tuning.base_sources and search.result.sources):
            return None
        base = self._version_with(tuning.base_sources)
        labels = "the base", f"run {search.summary.id}"
        return Diff(base, diff_of(tuning.base_sources, search.result.sources, *labels))
