"""The report's charts. They name entries by run number, which the table beside them explains."""

import statistics
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from popcorn_kit.history import Run
from popcorn_kit.history.report.standings import Standings, StandingsEntry
from popcorn_kit.model.result import Benchmark
from popcorn_kit.render.html.svg import COLOURS, SERIES, inline_svg

_MAX_POINTS, _MAX_ROWS = 400, 8
# For ticks of years, months, days, hours, minutes and seconds.
_DATE_FORMATS = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
    "zero_formats": ["%Y", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
    "offset_formats": ["", "", "%Y", *["%d %b %Y"] * 3],
}
_LOG_SCALE_RATIO = 8  # a time axis is logarithmic if its max / min exceeds this


@inline_svg("Score over time")
def scores(standings: Standings) -> Figure:
    figure, axes = _figure()
    moments = [
        datetime.fromisoformat(run.time).astimezone().replace(tzinfo=None)
        for run in standings.scores
    ]
    days = list(date2num(moments))
    values = [run.score_us or 0 for run in standings.scores]
    step = -(-len(days) // _MAX_POINTS)
    label = "run" if step == 1 else f"one run in {step}"
    axes.plot(days[::step], values[::step], "o", ms=3.5, color=COLOURS["muted"], label=label)
    axes.step(
        days, list(accumulate(values, min)), where="post", color=SERIES[0], label="best so far"
    )
    if floor := standings.baselines.floor:
        axes.axhline(floor.us, ls="--", lw=1, color=COLOURS["text"], label="floor")
    margin = max((max(days) - min(days)) * 0.04, 5 / 86400)
    axes.set_xlim(min(days) - margin, max(days) + margin)
    locator = AutoDateLocator(minticks=2, maxticks=5)
    axes.xaxis.set(
        major_locator=locator, major_formatter=ConciseDateFormatter(locator, **_DATE_FORMATS)
    )
    _time_axis(axes, "y", [*values, floor.us] if floor else values)
    return _with_legend(figure)


@inline_svg("Bandwidth against input size")
def bandwidth(standings: Standings) -> Figure:
    entries = _readable(standings)[: len(SERIES)]
    figure, axes = _figure()
    for (entry, run), colour in zip(entries, SERIES, strict=False):
        timed = (entry.bench or run).result.benchmarks
        points = _bandwidth_by_size(
            [(each.bytes_moved, each.median_us) for each in timed if each.samples_us]
        )
        axes.plot(*points, "o-", ms=4, lw=1.4, color=colour, label=_name(entry))
    if floors := [(c.bytes_moved, c.floor.us) for c in standings.baselines.cases if c.floor]:
        axes.plot(
            *_bandwidth_by_size(floors), "_--", ms=12, lw=1, color=COLOURS["text"], label="floor"
        )
    axes.set(xscale="log", xlabel="bytes read and written", ylabel="GB/s", ylim=(0, None))
    sizes = [case.bytes_moved for case in standings.baselines.cases if case.bytes_moved] or [1]
    _log_ticks(axes.xaxis, sizes)
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    return _with_legend(figure)


@inline_svg("Distribution of samples")
def samples(standings: Standings) -> Figure:
    entries = _readable(standings)[:_MAX_ROWS]
    figure, axes = _figure()
    times = [
        each.samples_us or (each.mean_us,) for each in (_last_scored(run) for _, run in entries)
    ]
    for row, each in enumerate(times):
        colour = SERIES[row] if row < len(SERIES) else COLOURS["muted"]
        # Vertical jitter, in steps of the golden ratio, keeps equal samples from overlapping.
        heights = [row + (n * 0.618 % 1 - 0.5) * 0.55 for n in range(len(each))]
        axes.plot(each, heights, ".", ms=5, alpha=0.6, mew=0, color=colour)
        axes.vlines(statistics.median(each), row - 0.4, row + 0.4, color=COLOURS["text"], lw=1.2)
    axes.set_yticks(range(len(entries)), [_name(entry) for entry, _ in entries])
    axes.set_ylim(len(entries) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
    _time_axis(axes, "x", [time for each in times for time in each])
    return figure


def _figure() -> tuple[Figure, Axes]:
    """Return an empty chart as narrow as a phone, so that its text is never scaled down much."""
    figure = Figure(figsize=(4.4, 3.1), layout="constrained")
    return figure, figure.subplots()


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _time_axis(axes: Axes, which: str, values: Sequence[float]) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_label_text("µs")
    if max(values) > _LOG_SCALE_RATIO * min(values):
        axes.set(**{f"{which}scale": "log"})
        _log_ticks(axis, values)
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def _log_ticks(axis: Axis, values: Sequence[float]) -> None:
    subs = (1, 2, 5) if max(values) < 100 * min(values) else (1,)
    axis.set(major_locator=LogLocator(subs=subs), minor_formatter=NullFormatter())


def _bandwidth_by_size(times: Sequence[tuple[int, float]]) -> tuple[list[int], list[float]]:
    """Turn (bytes, µs) pairs into sizes and GB/s. Cases of the same size use their median time."""
    sizes = sorted({size for size, _ in times})
    return sizes, [
        n / statistics.median(us for size, us in times if size == n) / 1e3 for n in sizes
    ]


def _readable(standings: Standings) -> list[tuple[StandingsEntry, Run]]:
    return [(entry, entry.run) for entry in standings.ranked if entry.run]


def _last_scored(run: Run) -> Benchmark:
    return [each for each in run.result.benchmarks if each.scored][-1]


def _name(entry: StandingsEntry) -> str:
    return f"run {entry.summary.id}"
