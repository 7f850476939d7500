"""The watch loop: which submission to run next, and when to cancel the running check."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.base.save_watcher import SaveWatcher
from popcorn_kit.engine.worker_client import UPSTREAM_IMPORTS
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission
from popcorn_kit.targets.resolve import host_of
from popcorn_kit.targets.spare_workers import SpareWorkers


@dataclass(frozen=True)
class Idle:
    """Every file has been checked. Nothing more happens until one of `files` is saved."""

    files: tuple[Path, ...]


class _SupersededError(Exception):
    """Cancels the running check, because a newer save needs checking."""


def watch(
    files: Sequence[Path],
    run: Callable[[Path, RunContext], Result],
    options: Options,
    context: RunContext,
) -> Generator[Result | KitError | Idle, None, None]:
    """Run each file now, and again when it or a file that it reads is saved. It never ends."""
    with SaveWatcher() as saves, SpareWorkers(options.device, host_of(options, context)) as spares:
        queue = _CheckQueue(files, options.problem, saves)

        def checkpoint() -> None:
            if queue.update(wait=False):
                raise _SupersededError

        while True:
            while queue.pending:
                file = queue.pending[0]
                try:
                    yield run(file, replace(context, checkpoint=checkpoint, spares=spares))
                except _SupersededError:
                    context.progress(f"cancelled the check of {file}: there is a newer save")
                    continue
                except (KitError, OSError) as error:  # an editor may remove a file as it is read
                    yield unusable(error)
                queue.pending.remove(file)
                queue.update(wait=False)
            # Start a spare worker only when idle: creating its CUDA context disturbs timing.
            with suppress(KitError):  # the next check says why a target cannot be reached
                spares.fill_to(
                    0 if options.build == "exact" else 1, queue.slow_imports, is_idle=True
                )
            yield Idle(queue.sources)
            while not queue.update(wait=True):
                pass


class _CheckQueue:
    """The submissions that wait for a check, and the files that each depends on."""

    def __init__(self, files: Sequence[Path], problem: str | None, saves: SaveWatcher) -> None:
        self.pending = list(files)
        self.slow_imports: tuple[str, ...] = ()  # what a spare worker can import ahead of time
        self._problem, self._saves = problem, saves
        self._dependencies = {file: self._find_dependencies(file, (file,)) for file in files}
        self._follow()

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(path for paths in self._dependencies.values() for path in paths))

    def update(self, wait: bool) -> bool:
        """Move the submissions that new saves affect to the front. Return whether there are any."""
        saved = self._saves.take(wait)
        if not saved:
            return False
        # Switching git branches can replace a whole folder, which ends the watch on it.
        if any(saved.intersection(path.parents) for path in _locations(self.sources)):
            self._follow(anew=True)
        # A new header, helper or package of helpers is not among the sources yet.
        suffixes = (".py", *SOURCE_SUFFIXES)
        may_be_new = any(path.suffix.lower() in suffixes or path.is_dir() for path in saved)
        affected = []
        for file, before in self._dependencies.items():
            if may_be_new or _touches(saved, before):
                self._dependencies[file] = self._find_dependencies(file, before)
                if _touches(saved, (*before, *self._dependencies[file])):
                    affected.append(file)
        self._follow()
        self.pending = list(dict.fromkeys((*affected, *self.pending)))
        return bool(affected)

    def _find_dependencies(self, file: Path, before: tuple[Path, ...]) -> tuple[Path, ...]:
        """Return the files that a submission reads. While it is broken, `before` still counts."""
        try:
            submission = read_submission(file, self._problem)
        except (KitError, OSError):
            return before
        if submission.problem.evaluator:
            self.slow_imports = UPSTREAM_IMPORTS
        if submission.flaw:
            return tuple(dict.fromkeys((*before, Path(submission.flaw.file or file))))
        # Without its file, a helper's import reads like that of an installed package.
        deleted = (path for path in before if not path.exists())
        return (*submission.files_on_disk, *deleted)

    def _follow(self, anew: bool = False) -> None:
        self._saves.follow({path.parent for path in _locations(self.sources)}, anew)


def _touches(saved: set[Path], paths: Sequence[Path]) -> bool:
    return any(saved.intersection((path, *path.parents)) for path in _locations(paths))


def _locations(paths: Sequence[Path]) -> set[Path]:
    """Return each path and its symlink target, since a save may go to either."""
    return {each for path in paths for each in (path.parent.resolve() / path.name, path.resolve())}
