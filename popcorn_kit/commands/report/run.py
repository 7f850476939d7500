"""Gather what the report shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from popcorn_kit.commands.report.standings import Standings, all_standings
from popcorn_kit.commands.report.submissions import ServerSubmissions, server_submissions
from popcorn_kit.commands.tune.heatmaps import has_knobs, named_knobs
from popcorn_kit.errors import KitError
from popcorn_kit.history import Filter, open_history


@dataclass(frozen=True)
class Report:
    standings: Sequence[Standings]
    server: ServerSubmissions
    heatmap: Sequence[str]  # the knobs named with --heatmap


def report(chosen: Filter, limit: int, heatmap: Sequence[str] = ()) -> Report:
    """Report on the runs that match `chosen`, with at most `limit` ranked entries in each table."""
    with open_history() as history:
        standings = all_standings(history, chosen, limit)
        server = server_submissions(history, chosen, limit)
    if not standings and chosen != Filter():
        raise KitError("No run matches, so nothing was written. `pk history` lists the runs.")
    searches = [run.tuning for each in standings for run in each.searches if run.tuning]
    if heatmap and searches and not any(has_knobs(search, heatmap) for search in searches):
        named_knobs(searches[0].knobs, heatmap)  # raises, naming the choices
    return Report(standings, server, heatmap)
