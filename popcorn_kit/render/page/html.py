"""Filling the report's template. Whatever is not marked as Markup is escaped."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import jinja2

from popcorn_kit import __version__
from popcorn_kit.errors import KitError
from popcorn_kit.files import require_free, write_whole
from popcorn_kit.history import Filter, open_history
from popcorn_kit.paths import data_folder, make_state_folder
from popcorn_kit.render import heatmaps as maps
from popcorn_kit.render import history, profile, text, tuning
from popcorn_kit.render.page import charts, highlight
from popcorn_kit.report import boards, on_the_server
from popcorn_kit.specs import format_spec
from popcorn_kit.tune.heatmaps import Heatmap, heatmaps, named_knobs
from popcorn_kit.tunings import Tuning


def write_report(
    output: Path | None, chosen: Filter, limit: int, force: bool, heatmap: Sequence[str] = ()
) -> tuple[Path, int]:
    """The file, and the number of boards in it."""
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise KitError(f"The report is a web page, so {output.name!r} must end in .html.")
    if output:
        require_free(output, force)
    with open_history() as past:
        found = boards(past, chosen, limit)
        server = on_the_server(past, chosen, limit)
    if not found and chosen != Filter():
        raise KitError("No run matches, so nothing was written. `pk history` lists the runs.")
    searches = [run.tuning for board in found for run in board.searches if run.tuning]
    if heatmap and searches and not any(_has_knobs(search, heatmap) for search in searches):
        named_knobs(searches[0].knobs, heatmap)  # raises, naming the choices
    now = history.local_time(datetime.now(UTC).isoformat())
    page = (
        _renderer(heatmap)
        .get_template("page.html.j2")
        .render(boards=found, server=server, now=now, version=__version__)
    )
    output = output or make_state_folder() / "report.html"
    write_whole(output, text.harmless(page).encode())
    return output, len(found)


def _heatmaps_by_case(asked: Sequence[str], search: Tuning) -> list[tuple[str, list[Heatmap]]]:
    """A search that lacks the knobs that were asked for keeps its own maps."""
    return maps.by_case(heatmaps(search, asked if _has_knobs(search, asked) else ()))


def _has_knobs(search: Tuning, asked: Sequence[str]) -> bool:
    try:
        return bool(named_knobs(search.knobs, asked))
    except KitError:
        return False


def _renderer(heatmap: Sequence[str]) -> jinja2.Environment:
    renderer = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("templates") / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    renderer.filters |= {
        "micros": text.micros,
        "percent": text.percent,
        "counted": text.counted,
        "spec": format_spec,
        "local_time": history.local_time,
        "machine": history.machine,
    }
    renderer.globals |= {
        "charts": charts,
        "highlight": highlight,
        "maps": maps,
        "searches": tuning,
        "heatmaps_by_case": partial(_heatmaps_by_case, heatmap),
        "stage_rows": profile.stage_rows,
        "counter_facts": profile.counter_facts,
    }
    return renderer
