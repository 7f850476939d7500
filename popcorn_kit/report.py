"""Gather what the report shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from popcorn_kit.engine.tuning.heatmaps import has_knobs, named_knobs
from popcorn_kit.errors import KitError
from popcorn_kit.history import Filter, open_history
from popcorn_kit.history.report.loading import Loader
from popcorn_kit.history.report.standings import Standings, all_standings
from popcorn_kit.history.report.stories import Story, all_stories
from popcorn_kit.history.report.submissions import ServerSubmissions, server_submissions


@dataclass(frozen=True)
class Report:
    standings: Sequence[Standings]
    server: ServerSubmissions
    heatmap: Sequence[str]  # the knobs named with --heatmap
    stories: Sequence[Story]  # the most recently run first
    files_left_out: int
    unreadable: Sequence[str]  # why some records could not be shown


def report(chosen: Filter, limit: int, heatmap: Sequence[str] = ()) -> Report:
    """Report on the runs that match `chosen`, with at most `limit` ranked entries in each table."""
    with open_history() as history:
        loader, runs = Loader(history), history.runs(chosen)[::-1]
        ranked_ids = {run.id for run in history.ranking(chosen)}
        standings = all_standings(loader, runs, ranked_ids, limit)
        server = server_submissions(history, chosen, limit)
        linked = {entry.summary.id for each in standings for entry in each.entries}
        linked |= {run.summary.id for each in standings for run in each.searches}
        linked |= {sent.run.id for sent in server.sent}
        stories, files_left_out = all_stories(loader, runs, ranked_ids, linked, limit)
    if not standings and chosen != Filter():
        raise KitError("No run matches, so nothing was written. `pk history` lists the runs.")
    searches = [run.tuning for each in standings for run in each.searches if run.tuning]
    if heatmap and searches and not any(has_knobs(search, heatmap) for search in searches):
        named_knobs(searches[0].knobs, heatmap)  # raises, naming the choices
    return Report(standings, server, heatmap, stories, files_left_out, loader.errors)
