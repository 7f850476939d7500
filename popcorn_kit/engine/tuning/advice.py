"""Warnings about a search and its winner."""

from collections.abc import Iterator

from popcorn_kit.model.findings import Finding
from popcorn_kit.model.tuning import Finalist, Tuning
from popcorn_kit.source.knobs import Space

_SCORE_NOISE = 1.05  # two checks of the same file differ by less than this factor


def advice(tuning: Tuning, space: Space) -> Iterator[Finding]:
    if tuning.method == "random":
        message = (
            "The grid does not fit the budget, and Optuna is not installed, so the variants were "
            "drawn at random. Run `pip install optuna`."
        )
        yield Finding("missing-dependency", message, "warn")
    if best := tuning.best:
        yield from _no_gain(best)
        if best.speedup and tuning.result.selection:
            message = (
                "The winner was checked only on the cases that --case names, and may be wrong or "
                "slow on others. Run `pk check` on it, or tune with --per-case."
            )
            yield Finding("check-skipped", message, "warn")
        yield from _board_loss(tuning)
        yield from _range_edges(best, space)


def _board_loss(tuning: Tuning) -> Iterator[Finding]:
    if tuning.board_scores_us is None:
        return
    before, after = tuning.board_scores_us
    if after > before * _SCORE_NOISE:
        message = (
            f"The board's own score goes from {before:,.2f} to {after:,.2f} µs with this winner. "
            "Tune without --case all and --weighted if that score is what counts."
        )
        yield Finding("board-slower", message, "warn")


def _no_gain(best: Finalist) -> Iterator[Finding]:
    if best.speedup is None:
        yield Finding("no-gain", "No variant that was tried beats the file as it is.", "warn")
    elif best.speedup.verdict != "faster":
        message = (
            "The winner may be no real gain: the final round cannot tell it from the base. It "
            f"could detect a change of {best.speedup.detectable:.1%}; more --rounds detect a "
            "smaller one."
        )
        yield Finding("no-gain", message, "warn")


def _range_edges(best: Finalist, space: Space) -> Iterator[Finding]:
    """Warn about knobs whose winning value is the first or last of their range."""
    if (point := space.point(best.knobs)) is None:
        return
    movable = {
        axis
        for other in filter(space.allows, space.neighbours(point))
        for axis, index in enumerate(point)
        if other[axis] != index
    }
    edges = [
        f"{knob.name} = {knob.values[index]} is the {'highest' if index else 'lowest'} value"
        for axis, (knob, index) in enumerate(zip(space.knobs, point, strict=True))
        if axis in movable and index in (0, len(knob.values) - 1)
        if not knob.is_algorithm and list(knob.values[:3]) != [0, 1]  # 0/1 cannot be widened
    ]
    if edges:
        message = (
            f"The winner lies at the edge of a range: {'; '.join(edges)}. Where one can go "
            "further, widen the range and tune again. The trials so far are kept."
        )
        yield Finding("range-edge", message, "warn")
