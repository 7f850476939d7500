"""Download a live board's harness, and register it as a local problem."""

import hashlib
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from popcorn_kit import catalog
from popcorn_kit.base.files import require_writable, write_together
from popcorn_kit.base.paths import make_state_path
from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard import connect
from popcorn_kit.leaderboard.drift import drift
from popcorn_kit.leaderboard.replies import SUBMISSION_PLACEHOLDER, Board
from popcorn_kit.source.problem import Problem, built_in_problems, load_problem
from popcorn_kit.source.problem.registry import added_entries

_PLAIN_NAME = re.compile(r"\w[\w.+ -]{0,119}", re.ASCII)
_REMEDY = "It differs from what was pulled: name another folder with -o"


@dataclass(frozen=True)
class Pulled:
    board: Board
    folder: Path
    problem: Problem
    changed: tuple[Path, ...]
    built_in: str | None  # the kit's problem for this board, which headers still select
    drift: tuple[str, ...]  # how the built-in problem differs from the board
    news: tuple[str, ...] = ()  # how the problem that was pulled or added before differs from it


def pull(name: str, output: str | Path | None = None, *, force: bool = False) -> Pulled:
    """Write NAME/ and NAME.yaml under `output`. Pulling again replaces what is still unedited."""
    output = None if output is None else Path(output)
    board = connect(needs_login=False).board(name)
    contents = _board_files(board)
    _require_usable(board, contents)
    news = _changes_since_last_pull(board)
    root = output or make_state_path("boards", board.name).parent
    folder = root / board.name
    if not output and folder.exists():  # it may have come with a clone, and hold extra code
        catalog.require_own_folder(folder.resolve())
    changed = _write(root, contents, folder / ".pulled", force)
    (problem,) = catalog.add(str(folder)).problems
    built_in = next((each for each in built_in_problems() if each.board == board.name), None)
    differences = tuple(drift(built_in, board)) if built_in else ()
    return Pulled(
        board, folder, problem, changed, built_in.name if built_in else None, differences, news
    )


def _changes_since_last_pull(board: Board) -> tuple[str, ...]:
    """How the board differs from the user's newest problem for it."""
    try:
        folder = next((each.path for each in added_entries() if each.board == board.name), None)
        return tuple(drift(load_problem(folder), board)) if folder else ()
    except KitError:  # pulling is how a damaged problem is repaired
        return ()


def _board_files(board: Board) -> dict[str, bytes]:
    """Return the board's files in upstream's layout, by relative path."""
    sources = board.task.files
    if not sources:
        raise KitError(
            f"The server sent no harness for {board.name} that the kit can read. "
            "`pk problems add` takes a checkout of reference-kernels instead."
        )
    for name in (board.name, *sources):
        if not _PLAIN_NAME.fullmatch(name) or name == "task.yml":
            raise KitError(f"The board uses the name {name[:120]!r}, which cannot be written here.")
    texts = board.task.harness
    staged = [{"name": n, "source": n if n in texts else SUBMISSION_PLACEHOLDER} for n in sources]
    task = {**asdict(board.task), "files": staged, "description": board.description or ""}
    texts["task.yml"] = yaml.safe_dump(task, sort_keys=False, allow_unicode=True)
    contents = {f"{board.name}/{name}": text.encode() for name, text in texts.items()}
    entry = {
        "directory": board.name,
        "name": board.name,
        "deadline": board.deadline and f"{board.deadline:%Y-%m-%d %H:%M}",
        "gpus": board.gpu_types,
    }
    listing = yaml.safe_dump({"problems": [entry]}, sort_keys=False)
    return {**contents, f"{board.name}.yaml": listing.encode()}


def _require_usable(board: Board, contents: dict[str, bytes]) -> None:
    """Load the problem from a temporary copy, so that an unusable harness overwrites nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        write_together({Path(scratch, name): content for name, content in contents.items()})
        try:
            load_problem(Path(scratch, board.name))
        except KitError as error:
            reason = str(error).replace(f"{Path(scratch).resolve()}/", "")
            raise KitError(f"Nothing was written, since {reason}") from None


def _write(root: Path, contents: dict[str, bytes], receipt: Path, force: bool) -> tuple[Path, ...]:
    """Write the files that differ, and return them. Write none if the user has edited one.

    `receipt` holds the hashes from the last pull, which identify the unedited files.
    """
    pulled = receipt.read_bytes().split() if receipt.is_file() else []
    changed = {}
    for relative, content in contents.items():
        path = root / relative
        present = path.read_bytes() if path.is_file() else None
        if present != content:
            is_unedited = present is not None and _digest(present) in pulled
            require_writable(path, force or is_unedited, _REMEDY)
            changed[path] = content
    write_together({**changed, receipt: b"\n".join(map(_digest, contents.values()))})
    return tuple(changed)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
