"""The files that `pk bench` writes beside its output."""

import os
from collections.abc import Sequence
from pathlib import Path

from popcorn_kit.cli.common import err
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.files import require_free, write_whole
from popcorn_kit.records import Result
from popcorn_kit.render.export import as_csv, as_markdown
from popcorn_kit.render.text import say

_REMEDY = "Name another file"


class Exports:
    """A bad name is refused before the run, and trouble after it costs no verdict."""

    def __init__(self, csv: Path | None, markdown: Path | None, force: bool) -> None:
        self._force = force
        formats = (csv, ".csv", as_csv), (markdown, ".md", as_markdown)
        self._wanted = [(path, make) for path, _, make in formats if path]
        for path, suffix, _ in formats:
            if path is None:
                continue
            if path.suffix.lower() != suffix:
                raise KitError(f"{path} must end in {suffix}.")
            require_free(path, force, _REMEDY)
            folder = next(each for each in path.absolute().parents if each.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise KitError(f"Cannot write {path} under {folder}. {_REMEDY}.")

    def write(self, results: Sequence[Result]) -> list[str]:
        """Returns what went wrong."""
        errors = []
        for path, make in self._wanted:
            try:
                require_free(path, self._force, _REMEDY)
                write_whole(path, make(results).encode())
                say(err, f"Wrote {path}.")
            except (KitError, OSError) as error:
                errors.append(str(unusable(error)))
        return errors
