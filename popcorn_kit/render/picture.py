"""An error map as a PNG."""

import io

from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from popcorn_kit.differences import Difference


def error_map_png(difference: Difference, title: str) -> bytes:
    assert difference.map is not None
    (rows, columns), step = difference.map.extent, difference.map.row_step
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
        interpolation="nearest",
        aspect="auto",
    )
    lines = [
        f"{title}: {difference.wrong:,} of {difference.total:,} wrong",
        *(pattern.text for pattern in difference.patterns),
    ]
    axes.set_title("\n".join(lines), loc="left", fontsize=10, parse_math=False)
    axes.set_xlabel(difference.map.caption)
    figure.colorbar(image, label="share of wrong elements (grey: none)", shrink=0.7)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
