"""Filling the report's template. Whatever is not marked as Markup is escaped."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

import jinja2

from popcorn_kit import __version__
from popcorn_kit.base.paths import data_folder
from popcorn_kit.commands.report import Report
from popcorn_kit.commands.tune.heatmaps import Heatmap, has_knobs, heatmaps
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.tuning import Tuning
from popcorn_kit.render import heatmaps as maps
from popcorn_kit.render import history, profile, text, tuning
from popcorn_kit.render.html import charts, highlight


def report_page(report: Report) -> str:
    template = _jinja_environment(report.heatmap).get_template("page.html.j2")
    now = history.local_time(datetime.now(UTC).isoformat())
    return text.escape_controls(template.render(report=report, now=now, version=__version__))


def _heatmaps_by_case(asked: Sequence[str], search: Tuning) -> list[tuple[str, list[Heatmap]]]:
    """Return the heatmaps of the `asked` knobs, or the default ones if the search lacks them."""
    return maps.by_case(heatmaps(search, asked if has_knobs(search, asked) else ()))


def _jinja_environment(heatmap: Sequence[str]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("templates") / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "micros": text.micros,
        "percent": text.percent,
        "counted": text.counted,
        "spec": format_spec,
        "local_time": history.local_time,
        "machine": history.machine,
    }
    environment.globals |= {
        "charts": charts,
        "highlight": highlight,
        "maps": maps,
        "searches": tuning,
        "heatmaps_by_case": partial(_heatmaps_by_case, heatmap),
        "stage_rows": profile.stage_rows,
        "counter_facts": profile.counter_facts,
    }
    return environment
