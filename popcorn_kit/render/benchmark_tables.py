"""Benchmarks as CSV and as Markdown, one row for each file and case."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.result import Result
from popcorn_kit.render.text import escape_controls, micros

_BASELINES = ("eager", "compile", "empty", "read", "copy")
_TIMES = (
    "mean_us",
    "median_us",
    "p10_us",
    "p90_us",
    "gb_per_s",
    *(f"{name}_us" for name in _BASELINES),
)
_COLUMNS = (
    "file",
    "problem",
    "device",
    "verdict",
    "findings",
    "case",
    "scored",
    "samples",
    *_TIMES,
)
Cell = str | int | float | None


def as_csv(results: Sequence[Result]) -> str:
    return csv_text([_COLUMNS, *_rows(results)])


def csv_text(rows: Iterable[Iterable[Cell]]) -> str:
    def cell(value: Cell) -> Cell:
        if not isinstance(value, str):
            return round(value, 3) if isinstance(value, float) else value
        # A spreadsheet runs a cell that starts like a formula, and may split one at ";" or a tab.
        return re.sub(r"(^|[;\t\n])(?=[\s\"]*[=+\-@])", r"\1'", escape_controls(value))

    table = io.StringIO()
    csv.writer(table).writerows(map(cell, row) for row in rows)
    return table.getvalue()


def as_markdown(results: Sequence[Result]) -> str:
    def cell(value: Cell) -> str:
        if isinstance(value, str):
            text = " ".join(escape_controls(value).split())
            # Escape whatever Markdown would turn into formatting, a link, a mention or an emoji.
            return re.sub(r"[\\`*_\[\]<>|&~$@#!]|:(?! )|(?<=www)\.", r"\\\g<0>", text)
        if value is None:
            return ""
        return micros(value) if isinstance(value, float) else str(value)

    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in _rows(results)]
    names = [name for name in _COLUMNS if not rows or any(row[name] is not None for row in rows)]
    heading = [name.replace("_us", ", µs").replace("gb_per_s", "GB/s") for name in names]
    rule = ["---:" if name in ("samples", *_TIMES) else "---" for name in names]
    lines = [heading, rule, *([cell(row[name]) for name in names] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _rows(results: Sequence[Result]) -> Iterator[list[Cell]]:
    for result in results:
        device = result.environment.name if result.environment else None
        codes = " ".join(dict.fromkeys(finding.code for finding in result.findings)) or None
        about: list[Cell] = [result.file, result.problem, device, result.verdict, codes]
        if not result.benchmarks:
            yield [*about, *[None] * (len(_COLUMNS) - len(about))]
        for each in result.benchmarks:
            case = format_spec(each.spec), "yes" if each.scored else "no", len(each.samples_us)
            times = each.mean_us, *each.sample_statistics.values()
            yield [*about, *case, *times, *map(each.rivals_us.get, _BASELINES)]
