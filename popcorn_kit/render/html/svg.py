"""matplotlib figures as inline SVG that takes the page's colours."""

import io
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

P = ParamSpec("P")
# Charts are drawn in placeholder colours, which `_to_svg` replaces with these CSS variables.
_CSS_VARIABLES = ("text", "muted", "line", *(f"series-{n}" for n in range(5)))
COLOURS = {name: f"#01020{number}" for number, name in enumerate(_CSS_VARIABLES)}
SERIES = [COLOURS[name] for name in _CSS_VARIABLES[3:]]
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "popcorn-kit",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "grid.color": COLOURS["line"],
    "text.color": COLOURS["text"],
    **dict.fromkeys(
        ("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), COLOURS["muted"]
    ),
}


def inline_svg(label: str) -> Callable[[Callable[P, Figure]], Callable[P, Markup]]:
    """Decorate a function that returns a figure, so that it returns SVG with this aria-label."""

    def decorate(draw: Callable[P, Figure]) -> Callable[P, Markup]:
        @wraps(draw)
        def as_markup(*args: P.args, **kwargs: P.kwargs) -> Markup:
            with matplotlib.rc_context():
                matplotlib.rcdefaults()  # ignore the user's matplotlibrc
                matplotlib.rcParams.update(_STYLE)
                return _to_svg(draw(*args, **kwargs), label)

        return as_markup

    return decorate


def _to_svg(figure: Figure, label: str) -> Markup:
    file = io.StringIO()
    figure.savefig(file, format="svg", transparent=True)
    svg = file.getvalue()
    box = re.search(r'viewBox="[^"]*"', svg)
    assert box is not None
    # Drop the SVG's style sheet, which would apply to the whole page, and the group ids, which
    # would repeat between charts.
    body = re.sub(
        r"(?s)<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", svg.partition("</metadata>")[2]
    )
    for name, colour in COLOURS.items():
        body = body.replace(colour, f"var(--{name})")
    return Markup(f'<svg {box[0]} role="img" aria-label="{escape(label)}">{body}')
