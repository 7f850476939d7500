"""Write a search's winner to new files, or into the files that it came from."""

from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.base.files import require_writable, write_together
from popcorn_kit.engine.tuning.run import Tuned
from popcorn_kit.errors import KitError
from popcorn_kit.history.sources import planned_files
from popcorn_kit.source.submission import Submission


@dataclass(frozen=True)
class Destination:
    output: Path | None = None  # a .py file, or a folder for the separate files
    in_place: bool = False
    force: bool = False

    def require_usable(self, submission: Submission) -> None:
        """Raise if the winner could not be written. Call it first, so that no search is wasted."""
        if self.output and self.in_place:
            raise KitError("Choose one of -o and --in-place.")
        for path in self._files(submission):
            if submission.has_file(path):
                raise KitError(f"{path} is the submission's own source. Pass --in-place for that.")
            require_writable(path, self.force, "Name another file with -o")

    def write(self, tuned: Tuned) -> list[Path]:
        if tuned.tuning.best is None:
            return []
        if self.in_place:
            return _rewrite(tuned) if tuned.tuning.best.speedup else []
        winner = tuned.original.with_edits(tuned.edits)
        self.require_usable(tuned.original)
        files = self._files(winner)
        write_together({path: text.encode() for path, text in files.items()})
        return list(files)

    def _files(self, submission: Submission) -> dict[Path, str]:
        sources = submission.kept_sources
        return planned_files(sources, self.output) if sources and self.output else {}


def _rewrite(tuned: Tuned) -> list[Path]:
    original = tuned.original
    now = original.read_again()
    for path, text in original.sources.items():
        if now.get(path) != text:
            raise KitError(f"{path} has changed during the search, so nothing was written.")
    texts = original.rewritten(tuned.edits)
    changed = [path for path, text in texts.items() if text.encode() != path.read_bytes()]
    write_together({path.resolve(): texts[path].encode() for path in changed})
    return changed
