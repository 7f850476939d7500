"""Filling the report's template. Whatever is not marked as Markup is escaped."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import jinja2

from popcorn_kit import __version__
from popcorn_kit.base.paths import data_folder
from popcorn_kit.engine.tuning.heatmaps import Heatmap, has_knobs, heatmaps
from popcorn_kit.history.report import stories
from popcorn_kit.history.report.standings import is_cpu
from popcorn_kit.history.report.times import largest_timed
from popcorn_kit.history.sources import restored_name
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.findings import EFFECTS, Finding
from popcorn_kit.model.tuning import Tuning, Value
from popcorn_kit.render import differences, history, profile, text, tuning
from popcorn_kit.render import heatmaps as maps
from popcorn_kit.render.case_tables import case_labels, weight_text
from popcorn_kit.render.changes import difference_text, noise_text, own_text
from popcorn_kit.render.coverage import coverage_line
from popcorn_kit.render.html import cases, charts, drawings, highlight, lines
from popcorn_kit.render.margins import margin_rows
from popcorn_kit.render.timings import sol_text
from popcorn_kit.report import Report

_MAP_CHARACTERS = 40  # of a heatmap's row, which is what fits a phone


def report_page(report: Report) -> str:
    template = _jinja_environment(report).get_template("page.html.j2")
    now = history.local_time(datetime.now(UTC).isoformat())
    return text.escape_controls(template.render(report=report, now=now, version=__version__))


def _heatmaps_by_case(asked: Sequence[str], search: Tuning) -> list[tuple[str, list[Heatmap]]]:
    """Return the heatmaps of the `asked` knobs, or the default ones if the search lacks them."""
    return maps.by_case(heatmaps(search, asked if has_knobs(search, asked) else ()))


def _column_groups(heatmap: Heatmap) -> Iterator[Sequence[Value]]:
    """The columns in groups that fit a narrow window, each to be a table with the rows' labels."""
    cells = (maps.cell_text(heatmap, place) + maps.marks(heatmap, place) for place in heatmap.cells)
    width = max(len(str(each)) for each in (*heatmap.columns, *cells)) + 2
    labels = max(len(str(each)) for each in (*heatmap.axes, *heatmap.rows)) + 2
    most = max((_MAP_CHARACTERS - labels) // width, 1)
    size = -(-len(heatmap.columns) // -(-len(heatmap.columns) // most))
    return (heatmap.columns[start : start + size] for start in range(0, len(heatmap.columns), size))


def _errors_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: EFFECTS.index(finding.effect))


def _jinja_environment(report: Report) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("templates") / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "micros": text.micros,
        "short_micros": text.short_micros,
        "percent": text.percent,
        "counted": text.counted,
        "own_text": own_text,
        "coverage_line": coverage_line,
        "sol_text": sol_text,
        "spec": format_spec,
        "local_time": history.local_time,
        "age": lambda then: text.age_text((datetime.now(UTC) - then).total_seconds()),
        "machine": history.machine,
        "errors_first": _errors_first,
        "element_line": differences.element_line,
    }
    chapters = [chapter for story in report.stories for chapter in story.chapters]
    environment.globals |= {
        "charts": charts,
        "drawings": drawings,
        "highlight": highlight,
        "maps": maps,
        "searches": tuning,
        "profiles": profile,
        "heatmaps_by_case": partial(_heatmaps_by_case, report.heatmap),
        "column_groups": _column_groups,
        "lines": lines,
        "POISON_NOTE": differences.POISON_NOTE,
        "is_cpu": is_cpu,
        "restored_name": restored_name,
        "won_search": stories.won_search,
        "largest_timed": largest_timed,
        "by_case": cases,
        "case_labels": case_labels,
        "weight_text": weight_text,
        "difference_text": difference_text,
        "margin_rows": margin_rows,
        "noise_text": noise_text,
        # The versions that the page shows, by the number of any of their runs.
        "told": {run.id: each for each in chapters for run in each.version.runs},
    }
    return environment
