"""How an output differs, in the terminal."""

import math
from itertools import groupby

from rich.console import Console

from popcorn_kit.model.difference import Difference, ErrorMap
from popcorn_kit.render.text import percent, say

_SHADES = "·░▒▓█"
_MAP_ROWS, _MAP_COLUMNS = 32, 64


def show_difference(console: Console, difference: Difference, with_map: bool = True) -> None:
    d = difference
    member = f" of result {d.output}" if d.output else ""
    share = percent(d.wrong / d.total)
    say(
        console, f"wrong: {d.wrong:,} of {d.total:,} ({share}) in {list(d.shape)}{member}", indent=4
    )
    used = f"{d.tolerance_used:.3g}× the tolerance"
    if math.isinf(d.tolerance_used):
        used = "beyond any tolerance" if math.isinf(d.max_abs) else "the tolerance is zero"
    elif math.isnan(d.tolerance_used):
        used = "the checker states no tolerance"
    figures = f"absolute {d.max_abs:.3g}, relative {d.max_rel:.3g}; {used}"
    say(console, f"largest error: {figures}", indent=4)
    for pattern in d.patterns:
        say(console, "pattern: ", (pattern.text, "bold"), indent=4)
    for element in d.worst:
        values = f"got {_number(element.got)}, want {_number(element.want)}"
        say(console, f"at {list(element.index)}: {values}", indent=4)
    if d.map and with_map:
        _show_map(console, d.map)


def _show_map(console: Console, picture: ErrorMap) -> None:
    lines = map_lines(picture)
    rows, columns = picture.extent
    scale = f"{-(-rows // len(lines))} × {-(-columns // len(lines[0][1]))}"
    say(console, f"map of {picture.caption}", indent=4)
    say(console, (f"{scale} to a character: · right, ░▒▓ partly wrong, █ wrong", "dim"), indent=4)
    for _, group in groupby(lines, key=lambda line: line[1]):
        same = [(f"{label:>9} ", text) for label, text in group]
        for label, text in same if len(same) <= 3 else (same[0], ("⋮ ".rjust(10), ""), same[-1]):
            say(console, (label, "dim"), text)


def map_lines(picture: ErrorMap) -> list[tuple[int, str]]:
    """Each line with its first row's index. A single wrong element still shows."""
    cells = picture.cells
    tall, wide = -(-len(cells) // _MAP_ROWS), -(-len(cells[0]) // _MAP_COLUMNS)
    rows_per_cell = -(-picture.extent[0] // len(cells)) * picture.row_step

    def shade(top: int, left: int) -> str:
        shares = [share for row in cells[top : top + tall] for share in row[left : left + wide]]
        mean = sum(shares) / len(shares)
        return _SHADES[-1] if mean > 0.999 else _SHADES[math.ceil(mean * 3)]

    return [
        (top * rows_per_cell, "".join(shade(top, left) for left in range(0, len(cells[0]), wide)))
        for top in range(0, len(cells), tall)
    ]


def _number(value: float) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
