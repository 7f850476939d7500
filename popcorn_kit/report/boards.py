"""Sorting runs into boards and entries. An entry is one source, however often it ran."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from popcorn_kit.history import Filter, History, Run, Summary
from popcorn_kit.history.sources import source_diff
from popcorn_kit.report.ranks import relative_error, tied_ranks
from popcorn_kit.report.yardsticks import Yardsticks, yardsticks

_YARDSTICK_RUNS = 10


@dataclass(frozen=True)
class Entry:
    run: Run  # its best; or else the one that shows why it does not rank
    runs: int
    rank: int | None
    bench: Run | None
    profile: Run | None
    before: Summary | None  # the entry that it was most likely made from
    diff: str


@dataclass(frozen=True)
class Board:
    problem: str
    scoring: str
    gpu: str | None
    entries: tuple[Entry, ...]  # by rank, and then the unranked ones from the newest on
    entries_left_out: int
    runs: int
    scores: tuple[Summary, ...]  # of all its runs that rank, the oldest first
    yardsticks: Yardsticks

    @property
    def ranked(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.rank)


def boards(history: History, chosen: Filter, limit: int) -> list[Board]:
    """The one that was worked on last comes first. Each ranks at most `limit` entries."""
    ranking = {run.id for run in history.ranking(chosen)}
    arenas = _by_arena(history.runs(chosen)[::-1])
    return [
        _BoardMaker(history, runs, ranking).make(arena, limit)
        for arena, runs in sorted(arenas.items(), key=lambda item: -item[1][-1].id)
    ]


def _by_arena(runs: Sequence[Summary]) -> dict[tuple[str, str, str | None], list[Summary]]:
    """A run that never reached a device, for a syntax error say, goes with its neighbours."""
    latest = {(run.problem, run.scoring): run.gpu for run in reversed(runs) if run.gpu}
    arenas = defaultdict(list)
    for run in runs:
        contest = run.problem, run.scoring
        if run.gpu:
            latest[contest] = run.gpu
        arenas[(*contest, latest.get(contest))].append(run)
    return arenas


class _BoardMaker:
    def __init__(self, history: History, runs: Sequence[Summary], ranking: set[int]) -> None:
        self._history, self._runs = history, runs
        self._load: Callable[[int], Run] = cache(history.run)
        self._scores = tuple(run for run in runs if run.id in ranking)
        self._by_source: dict[str, list[Summary]] = defaultdict(list)
        self._before: dict[str, Summary | None] = {}
        last_of_file: dict[str, Summary] = {}
        for index, run in enumerate(runs):
            previous = last_of_file.get(run.file) or (runs[index - 1] if index else None)
            self._before.setdefault(run.source_sha256, previous)
            self._by_source[run.source_sha256].append(run)
            last_of_file[run.file] = run

    def make(self, arena: tuple[str, str, str | None], limit: int) -> Board:
        best: dict[str, Summary] = {}
        for run in sorted(self._scores, key=lambda run: run.score_us or 0):
            best.setdefault(run.source_sha256, run)
        ranked = [self._entry(run) for run in list(best.values())[:limit]]
        ranks = tied_ranks(
            [(e.run.summary.score_us or 0, relative_error(e.run.result)) for e in ranked]
        )
        others = [runs for source, runs in self._by_source.items() if source not in best]
        others.sort(key=lambda runs: -runs[-1].id)
        entries = (
            *(replace(entry, rank=rank) for entry, rank in zip(ranked, ranks, strict=True)),
            *(self._entry(self._telling(runs)) for runs in others[: (limit + 1) // 2]),
        )
        left_out = len(self._by_source) - len(entries)
        return Board(*arena, entries, left_out, len(self._runs), self._scores, self._yardsticks())

    def _telling(self, runs: Sequence[Summary]) -> Summary:
        checks = [run for run in runs if run.kind != "profile"] or runs
        return self._history.first_wrong(runs[-1]) or checks[-1]

    def _entry(self, shown: Summary) -> Entry:
        runs, run = self._by_source[shown.source_sha256], self._load(shown.id)
        bench, profile = (
            next(iter(self._latest(runs, kind, 1)), None) for kind in ("bench", "profile")
        )
        before = self._before[shown.source_sha256]
        earlier = before and self._load(before.id)
        has_both = earlier and earlier.result.sources and run.result.sources
        diff = source_diff(earlier, run) if earlier and has_both else ""
        return Entry(run, len(runs), None, bench, profile, before if has_both else None, diff)

    def _yardsticks(self) -> Yardsticks:
        recent = [
            *self._latest(self._runs, "bench", _YARDSTICK_RUNS),
            *self._latest(self._runs, "profile", _YARDSTICK_RUNS),
            *(self._load(run.id) for run in self._scores[-_YARDSTICK_RUNS:]),
        ]
        results = {run.summary.id: run.result for run in recent}.values()
        return yardsticks(results, self._runs[0].scoring.partition(" ")[0])

    def _latest(self, runs: Sequence[Summary], kind: str, count: int) -> list[Run]:
        passed = [run for run in runs if (run.kind, run.verdict) == (kind, "pass")]
        return [self._load(run.id) for run in passed[-count:]]
