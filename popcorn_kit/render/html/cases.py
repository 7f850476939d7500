"""Times by case in the report: the shades of the table by versions, and one version's own table."""

from bisect import bisect
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from popcorn_kit.history.case_tables import CaseTable, Row
from popcorn_kit.history.changes import Change, Ratio
from popcorn_kit.history.report.stories import Chapter
from popcorn_kit.history.report.times import Scale, VersionTime
from popcorn_kit.history.rows import server_case_key
from popcorn_kit.render.case_tables import case_labels

SHADE_LIMITS = (1.03, 1.1, 1.25, 1.5, 2)  # of a time over its case's best


class CaseCell(NamedTuple):
    us: float
    ratio: Ratio | None  # to the version before


class VersionCases(NamedTuple):
    columns: dict[Scale, VersionTime]
    heading: str  # of the labels
    rows: list[tuple[str, list[CaseCell | None]]]  # each with its label


class RowLabels(NamedTuple):
    heading: str
    by_spec: dict[str, str]


def row_labels(specs: Sequence[str]) -> RowLabels:
    """Labels that leave room for the times: the keys in the heading, and values in the rows."""
    labels = case_labels(specs)
    pairs = {
        spec: dict(part.partition(": ")[::2] for part in label.split("; "))
        for spec, label in labels.items()
    }
    keys = list(dict.fromkeys(key for each in pairs.values() for key in each))
    if not all(value for each in pairs.values() for value in each.values()):
        return RowLabels("case", labels)  # an evaluator may print any text as a spec
    values = {spec: " / ".join(each.get(key, "–") for key in keys) for spec, each in pairs.items()}
    return RowLabels(" / ".join(keys), values)


def file_spans(table: CaseTable) -> list[tuple[str, int]]:
    """Each stretch of columns from one file, with its length. Empty if there is only one file."""
    paths = groupby(column.timing.run.path for column in table.columns)
    spans = [(path, len(list(columns))) for path, columns in paths]
    return spans if len(spans) > 1 else []


def faster_cases(change: Change) -> int:
    return sum(ratio.is_faster for _, ratio in change.cases)


def shade(row: Row, column: int) -> int:
    return bisect(SHADE_LIMITS, row.times_us[column] / row.times_us[row.best])


def version_cases(chapter: Chapter) -> VersionCases | None:
    """Each case's times, here and on the server. None if that would only repeat a local score."""
    columns = {
        scale: time
        for scale, time in chapter.times.items()
        if time.timing.times and scale.is_score and scale.series.phase != "leaderboard"
    }
    cells = list(map(_cells, columns.values()))
    specs = list(dict.fromkeys(spec for each in cells for spec in each))
    if len(specs) < 2 and not any(scale.series.server for scale in columns):
        return None
    scored = {spec for scale in columns for spec in scale.series.basis.cases}
    heading, labels = row_labels(specs)
    rows = [
        (labels[spec] + " (not scored)" * (spec not in scored), [each.get(spec) for each in cells])
        for spec in specs
    ]
    return VersionCases(columns, heading, rows)


def _cells(time: VersionTime) -> dict[str, CaseCell]:
    timing = time.timing
    ratios = dict(time.to_before.change.cases) if time.to_before else {}
    # Where only the last case is scored, the server still times the others.
    cases = timing.job.scored_cases("mean") if timing.job else ()
    times = {server_case_key(case.spec): case.mean_us or 0 for case in cases}
    times |= zip(timing.series.basis.cases, (each.mean_us for each in timing.times), strict=True)
    return {spec: CaseCell(us, ratios.get(spec)) for spec, us in times.items()}
