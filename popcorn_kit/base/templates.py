"""Filling the templates of the text files that the kit writes for users."""

from pathlib import Path

import jinja2


def text_renderer(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
