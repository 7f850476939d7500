"""An error map as a picture."""

import io

from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from popcorn_kit.model.difference import Difference


def _figure(difference: Difference) -> Figure:
    assert difference.map is not None
    rows, columns = difference.map.extent
    step = difference.map.row_step
    figure = Figure(figsize=(7.5, 7), layout="constrained")
    axes = figure.subplots()
    # The scale starts at a strong colour, so that one wrong element in a large cell shows.
    colours = ListedColormap(colormaps["YlOrRd"](range(90, 256))).with_extremes(under="#f2f2f2")
    image = axes.imshow(
        difference.map.cells,
        cmap=colours,
        vmin=1e-12,
        vmax=1,
        extent=(-0.5, columns - 0.5, (rows - 0.5) * step, -0.5 * step),
        interpolation="none",
        aspect="auto",
    )
    axes.grid(visible=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set_xlabel(difference.map.caption, wrap=True)
    figure.colorbar(image, label="share of wrong elements (grey: none)", shrink=0.7)
    return figure


def error_map_png(difference: Difference, title: str) -> bytes:
    figure = _figure(difference)
    lines = [
        f"{title}: {difference.wrong:,} of {difference.total:,} wrong",
        *(pattern.text for pattern in difference.patterns),
    ]
    figure.axes[0].set_title("\n".join(lines), loc="left", fontsize=10, parse_math=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
