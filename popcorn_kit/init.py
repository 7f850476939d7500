"""Set up a folder as a workspace, for a person or a coding agent."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.base.files import write_together
from popcorn_kit.base.paths import STATE_NAME, data_folder, program
from popcorn_kit.base.templates import text_renderer
from popcorn_kit.errors import KitError, LinkError, unusable
from popcorn_kit.source import server
from popcorn_kit.source.problem import find_problem

__all__ = ["Workspace", "init"]

_TEMPLATES = {"AGENTS.md": "AGENTS.md.j2", "Makefile": "Makefile.j2", ".gitignore": "gitignore.j2"}
_ALSO_NAMED = {"makefile": "gnumakefile"}


@dataclass(frozen=True)
class Workspace:
    written: list[Path]
    kept: list[Path]  # these existed, and are unchanged


def init(folder: str | Path = ".", problem: str | None = None) -> Workspace:
    """Write the files that `folder` lacks. `problem` adds its ranking to AGENTS.md."""
    folder, chosen = Path(folder), find_problem(problem) if problem else None
    for path in (folder, folder / STATE_NAME):
        if os.path.lexists(path) and not path.is_dir():
            raise KitError(f"{path} is not a folder. Move it, or name another workspace.")
    if (folder / STATE_NAME).is_symlink():
        raise unusable(LinkError(folder / STATE_NAME, "Remove it"))
    renderer = text_renderer(data_folder("templates") / "workspace")
    context = {"pk": shlex.join(program()), "server": server, "problem": chosen}
    context["name"] = chosen.name if chosen else "PROBLEM"
    # In any letter case: make reads `makefile` too, and on a Mac agents.md is AGENTS.md.
    present = {path.name.lower(): path for path in folder.glob("*")}
    texts, kept = {}, []
    for name, template in _TEMPLATES.items():
        if existing := present.get(name.lower()) or present.get(_ALSO_NAMED.get(name.lower(), "")):
            kept.append(existing)
        else:
            texts[folder / name] = renderer.get_template(template).render(context).encode()
    if not os.path.lexists(ignored := folder / STATE_NAME / ".gitignore"):
        texts[ignored] = b"*\n"
    write_together(texts)
    return Workspace(list(texts), kept)
