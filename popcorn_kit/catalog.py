"""Add, create, list and remove problems. A place is a registered folder or file of problems."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.base import trust
from popcorn_kit.base.files import write_together
from popcorn_kit.base.paths import data_folder, make_state_path, state_path
from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import Problem, built_in_problems, problem_named
from popcorn_kit.source.problem.registry import (
    FoundProblem,
    added_entries,
    added_paths,
    editing_paths,
    entries_in,
    require_chosen_place,
)

_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://.+|\w[\w.-]*@\w[\w.-]*:.+")
_NEW_NAME = re.compile(r"(?!(?:add|new|remove|show)$)[a-z0-9][a-z0-9_-]{0,63}")
_GIT_TIMEOUT_S = 600


@dataclass(frozen=True)
class ProblemList:
    problems: list[Problem]
    errors: list[str]  # one for each problem that could not be loaded


def listing() -> ProblemList:
    """Return the built-in problems and the added ones."""
    entries, unconfirmed = added_entries(), {}
    for place in dict.fromkeys(filter(None, (each.added_as for each in entries))):
        try:
            require_chosen_place(place)
        except trust.UnconfirmedError as error:
            unconfirmed[place] = str(error)
    added = _load_entries(each for each in entries if each.added_as not in unconfirmed)
    gone = [
        f"{place} is no longer there. Add it again, or use `pk problems remove` on that path."
        for place in added_paths()
        if not place.exists()
    ]
    errors = [*unconfirmed.values(), *added.errors, *gone]
    return ProblemList([*built_in_problems(), *added.problems], errors)


def add(source: str) -> ProblemList:
    """Register a checkout, a problem's folder or a KernelBench file. A git URL is cloned first."""
    if _GIT_URL.fullmatch(source):
        place = _clone_or_pull(source)
    else:
        place = Path(source).resolve()
        place = place.parent if place.suffix in (".yml", ".yaml") and place.is_file() else place
        if not (source and place.exists()):
            raise KitError(f"There is no {source!r}. Name a folder, a .py file or a git URL.")
    found = _load_or_raise(place, source)
    with editing_paths() as places:
        # Confirming a listed place keeps the order, which decides between problems of one name.
        if place not in places or trust.is_chosen("problems", str(place)):
            places.insert(0, place)
        trust.choose("problems", str(place))
        if place.is_relative_to(state_path().resolve()):
            trust.choose("download", str(place))  # like the folder, kept by `remove`
    return found


def remove(source: str) -> Path:
    """Unregister a place, given its path, its git URL or the name of its only problem."""
    named = _clone_folder(source) if _GIT_URL.fullmatch(source) else Path(source).resolve()
    with editing_paths() as places:
        place = named if named in places else _place_holding_only(source, places)
        places.remove(place)
        trust.forget("problems", str(place))
    return place


def create(folder: Path) -> ProblemList:
    """Write a working example problem into `folder`, and register it."""
    if not _NEW_NAME.fullmatch(folder.name):
        raise KitError(
            f"{folder.name!r} cannot be a name. Use up to 64 lower-case letters, digits, _ or -, "
            "and no subcommand of `pk problems`."
        )
    if os.path.lexists(folder):
        raise KitError(f"{folder} already exists. Choose another name, or `pk problems add` it.")
    if taken := problem_named(folder.name):
        raise KitError(f"{taken.location} is already called {folder.name}. Choose another name.")
    template = data_folder("templates") / "problem"
    files = (*template.glob("*.*"), data_folder("problems") / "utils.py")
    write_together({folder / file.name: file.read_bytes() for file in files})
    return add(str(folder))


def require_own_folder(folder: Path) -> None:
    """Ask before updating a download in the state folder, unless this user has added it."""
    confirm, otherwise = ["problems", "add", str(folder)], "Delete it to download it afresh."
    trust.require_chosen("download", str(folder), "already has", confirm, otherwise)


def _place_holding_only(name: str, places: list[Path]) -> Path:
    for place in places:
        entries = entries_in(place)
        if any(entry.answers_to(name) for entry in entries):
            if len(entries) > 1:
                raise KitError(
                    f"{name} was added with other problems. "
                    f"To remove them all, name their folder: {place}"
                )
            return place
    added = ", ".join(map(str, places))
    remedy = f"The added paths are: {added}." if places else "No problems have been added."
    raise KitError(f"{name!r} was never added. {remedy}")


def _load_or_raise(place: Path, source: str) -> ProblemList:
    found = _load_entries(entries_in(place))
    if not found.problems:
        nothing = (
            f"{source} holds no task.yml, no definition.json and no KernelBench problem. "
            "Name a folder that does."
        )
        raise KitError(found.errors[0] if found.errors else nothing)
    return found


def _load_entries(entries: Iterable[FoundProblem]) -> ProblemList:
    found = ProblemList([], [])
    for entry in entries:
        try:
            found.problems.append(entry.load())
        except KitError as error:
            found.errors.append(str(error))
    return found


def _clone_folder(url: str) -> Path:
    address = url.rstrip("/").removesuffix(".git")
    name = re.sub(r"[^\w-]", "_", re.split("[/:]", address)[-1])[:60]
    digest = hashlib.sha256(os.fsencode(address)).hexdigest()[:8]
    return state_path("checkouts", f"{name}-{digest}").resolve()


def _clone_or_pull(url: str) -> Path:
    """Return the local clone of `url`. Pulls are fast-forward only, so local edits are safe."""
    folder = _clone_folder(url)
    if folder.exists():
        require_own_folder(folder)  # its config and hooks can run commands, and name any server
        # Without --git-dir, a folder that lacks .git would pull the repository around it.
        _git(url, "-C", str(folder), "--git-dir=.git", "pull", "--quiet", "--ff-only")
        return folder
    with tempfile.TemporaryDirectory(dir=make_state_path()) as scratch:
        draft = Path(scratch, folder.name).resolve()
        _git(url, "clone", "--quiet", "--depth=1", "--", url, str(draft))
        _load_or_raise(draft, url)
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
    return folder


def _git(url: str, *arguments: str) -> None:
    if not shutil.which("git"):
        raise KitError("There is no git. Install it, or download the problems and add the folder.")
    try:
        done = subprocess.run(
            ["git", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_GIT_TIMEOUT_S,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
        )
        reason = " ".join(done.stderr.split())[:500] if done.returncode else None
    except subprocess.TimeoutExpired:
        reason = f"It took more than {_GIT_TIMEOUT_S} s."
    if reason is not None:
        raise KitError(
            f"git could not fetch {url}. {reason} Clone it yourself, and add the folder."
        )
