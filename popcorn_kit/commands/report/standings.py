"""Group runs into standings and entries. An entry is one source text, however often it ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from popcorn_kit.commands.report.baselines import Baselines, baselines
from popcorn_kit.commands.report.ranks import relative_error, tied_ranks
from popcorn_kit.history import Filter, History, Run, StoreError, Summary
from popcorn_kit.history.runs import split_scoring
from popcorn_kit.history.sources import source_diff

_BASELINE_RUNS, _SEARCHES = 10, 5
RankingKey = tuple[str, str, str | None]


@dataclass(frozen=True)
class Entry:
    run: Run  # its best run, or else the run that shows why it does not rank
    runs: int
    rank: int | None
    bench: Run | None
    profile: Run | None
    before: Summary | None = None  # the entry that it was most likely made from
    diff: str = ""


@dataclass(frozen=True)
class Standings:
    """The report's table for one problem, scoring and GPU."""

    problem: str
    scoring: str
    gpu: str | None
    entries: tuple[Entry, ...]  # by rank, then the unranked ones, the newest first
    entries_left_out: int
    unreadable: tuple[str, ...]  # why some entries could not be shown
    runs: int
    scores: tuple[Summary, ...]  # all the runs that rank, the oldest first
    baselines: Baselines
    searches: tuple[Run, ...] = ()  # the latest of each file, the newest first

    @property
    def ranking(self) -> tuple[str, str]:
        return split_scoring(self.scoring)

    @property
    def is_on_cpu(self) -> bool:
        environments = (entry.run.result.environment for entry in self.entries)
        return any(each and each.device == "cpu" for each in environments)

    @property
    def ranked(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.rank)


def all_standings(history: History, chosen: Filter, limit: int) -> list[Standings]:
    """Return the standings, the most recently used first. Each ranks at most `limit` entries."""
    ranked_ids = {run.id for run in history.ranking(chosen)}
    groups = _by_ranking_key(history.runs(chosen)[::-1])
    return [
        _StandingsBuilder(history, key, runs, ranked_ids).make(limit)
        for key, runs in sorted(groups.items(), key=lambda item: -item[1][-1].id)
    ]


def _by_ranking_key(runs: Sequence[Summary]) -> dict[RankingKey, list[Summary]]:
    """Group runs by problem, scoring and GPU.

    A run that never reached a device, say for a syntax error, takes the GPU of the nearest
    earlier run, or else of the first later one.
    """
    latest_gpu = {(run.problem, run.scoring): run.gpu for run in reversed(runs) if run.gpu}
    groups = defaultdict(list)
    for run in runs:
        key = run.problem, run.scoring
        if run.gpu:
            latest_gpu[key] = run.gpu
        groups[(*key, latest_gpu.get(key))].append(run)
    return groups


class _StandingsBuilder:
    def __init__(
        self, history: History, key: RankingKey, runs: Sequence[Summary], ranked_ids: set[int]
    ) -> None:
        self._history, self._key, self._runs = history, key, runs
        self._loaded: dict[int, Run | StoreError] = {}
        self._scores = tuple(run for run in runs if run.id in ranked_ids)
        self._by_source: dict[str, list[Summary]] = defaultdict(list)
        self._predecessor: dict[str, Summary | None] = {}
        last_of_file: dict[str, Summary] = {}
        last_passed = None
        for run in runs:
            self._predecessor.setdefault(run.source_sha256, last_of_file.get(run.file, last_passed))
            self._by_source[run.source_sha256].append(run)
            last_of_file[run.file] = run
            last_passed = run if run.verdict == "pass" else last_passed

    def make(self, limit: int) -> Standings:
        best: dict[str, Summary] = {}
        for run in sorted(self._scores, key=lambda run: run.score_us or 0):
            best.setdefault(run.source_sha256, run)
        others = [runs for source, runs in self._by_source.items() if source not in best]
        others.sort(key=lambda runs: -runs[-1].id)
        unranked = self._load(map(self._run_to_show, others[: (limit + 1) // 2]))
        entries = (*self._ranked(list(best.values()), limit), *map(self._entry, unranked))
        baseline_times = self._baselines()
        searches = self._searches()
        errors = tuple(str(each) for each in self._loaded.values() if isinstance(each, StoreError))
        left_out = len(self._by_source) - len(entries)
        return Standings(
            *self._key,
            entries,
            left_out,
            errors,
            len(self._runs),
            self._scores,
            baseline_times,
            searches,
        )

    def _ranked(self, best: Sequence[Summary], limit: int) -> Iterator[Entry]:
        """Yield the `limit` best entries, and the most recently scored one whatever its rank."""
        runs = self._load(best[:limit])
        scores = [(run.summary.score_us or 0, relative_error(run.result)) for run in runs]
        yield from map(self._entry, runs, tied_ranks(scores))
        for rank, summary in enumerate(best[limit:], limit + 1):
            if summary.source_sha256 == self._scores[-1].source_sha256:
                yield from (self._entry(run, rank) for run in self._load([summary]))

    def _run_to_show(self, runs: Sequence[Summary]) -> Summary:
        """Return the run that shows why a source does not rank."""
        checks = [run for run in runs if run.kind != "profile"] or runs
        return self._history.first_wrong(runs[-1]._replace(gpu=self._key[2])) or checks[-1]

    def _entry(self, run: Run, rank: int | None = None) -> Entry:
        source = run.summary.source_sha256
        runs = self._by_source[source]
        bench, profile = (
            next(iter(self._latest(runs, kind, 1)), None) for kind in ("bench", "profile")
        )
        entry = Entry(run, len(runs), rank, bench, profile)
        for earlier in self._load(filter(None, [self._predecessor[source]])):
            if earlier.result.sources and run.result.sources:
                return replace(entry, before=earlier.summary, diff=source_diff(earlier, run))
        return entry

    def _baselines(self) -> Baselines:
        recent = [
            *self._latest(self._runs, "bench", _BASELINE_RUNS),
            *self._latest(self._runs, "profile", _BASELINE_RUNS),
            *self._load(self._scores[-_BASELINE_RUNS:]),
        ]
        results = {run.summary.id: run.result for run in recent}.values()
        return baselines(results, split_scoring(self._runs[0].scoring)[0])

    def _searches(self) -> tuple[Run, ...]:
        tunes = [run for run in self._runs if run.kind == "tune"][-4 * _SEARCHES :]
        latest: dict[str, Run] = {}
        for run in self._load(reversed(tunes)):
            if run.tuning and run.tuning.trials:
                latest.setdefault(run.summary.file, run)
        return tuple(latest.values())[:_SEARCHES]

    def _latest(self, runs: Sequence[Summary], kind: str, count: int) -> list[Run]:
        return self._load(
            [run for run in runs if (run.kind, run.verdict) == (kind, "pass")][-count:]
        )

    def _load(self, summaries: Iterable[Summary]) -> list[Run]:
        """Load the runs, skipping damaged ones so that the rest can still be shown."""
        numbers = [summary.id for summary in summaries]
        for number in set(numbers) - self._loaded.keys():
            try:
                self._loaded[number] = self._history.run(number)
            except StoreError as error:
                self._loaded[number] = error
        return [run for number in numbers if isinstance(run := self._loaded[number], Run)]
