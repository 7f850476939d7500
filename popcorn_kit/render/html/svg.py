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
# Stand-ins, each of which becomes the CSS variable of its name.
_NAMES = ("text", "muted", "line", *(f"series-{n}" for n in range(5)))
COLOURS = {name: f"#01020{number}" for number, name in enumerate(_NAMES)}
SERIES = [COLOURS[name] for name in _NAMES[3:]]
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


def drawn(label: str) -> Callable[[Callable[P, Figure]], Callable[P, Markup]]:
    """Turns a function that makes a figure into one that gives SVG."""

    def decorate(draw: Callable[P, Figure]) -> Callable[P, Markup]:
        @wraps(draw)
        def as_markup(*args: P.args, **kwargs: P.kwargs) -> Markup:
            with matplotlib.rc_context():
                matplotlib.rcdefaults()  # the user's own matplotlibrc is for other plots
                matplotlib.rcParams.update(_STYLE)
                return _inline(draw(*args, **kwargs), label)

        return as_markup

    return decorate


def _inline(figure: Figure, label: str) -> Markup:
    file = io.StringIO()
    figure.savefig(file, format="svg", transparent=True)
    svg = file.getvalue()
    box = re.search(r'viewBox="[^"]*"', svg)
    assert box is not None
    # Its style sheet would apply to the whole page, and its groups' ids would repeat.
    body = re.sub(
        r"(?s)<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", svg.partition("</metadata>")[2]
    )
    for name, colour in COLOURS.items():
        body = body.replace(colour, f"var(--{name})")
    return Markup(f'<svg {box[0]} role="img" aria-label="{escape(label)}">{body}')
