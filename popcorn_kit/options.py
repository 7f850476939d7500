"""How a submission is run, and the commands that run it that way again."""

import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.model.host import Host, WorkerSupply
from popcorn_kit.model.protocol import BuildMode

DEFAULT_TIMEOUT = 180.0
DEFAULT_ROUNDS = 8  # of a comparison
DEFAULT_BUDGET = 300.0  # seconds for a search
DEFAULT_ENTRIES = 30  # ranked in one table of the report


@dataclass(frozen=True)
class Options:
    problem: str | None = None
    device: str | None = None  # None takes the first GPU, or else the CPU
    timeout: float = DEFAULT_TIMEOUT  # for the import with its builds, and for each call
    progress: Callable[[str], None] = lambda message: None
    build: BuildMode = "quick"
    checkpoint: Callable[[], None] = lambda: None  # called during waits; raises to abandon the run
    spares: WorkerSupply | None = None
    on: str | None = None  # the target; None is this machine
    host: Host | None = None  # one of the target's, in place of its first

    def __post_init__(self) -> None:
        if not self.timeout > 0:
            raise KitError(f"--timeout must be a positive number of seconds, not {self.timeout}.")

    @property
    def for_follow_up(self) -> "Options":
        """One cold build is proof enough. Further processes may keep the ordinary build."""
        return replace(self, build="ordinary") if self.build == "exact" else self

    def command(self, verb: str, file: Path, *arguments: str) -> str:
        """A shell command that does `verb` on `file` with these options."""
        timeout = f"{self.timeout:g}" if self.timeout != DEFAULT_TIMEOUT else None
        flags = {"--problem": self.problem, "--device": self.device, "--timeout": timeout}
        flags["--on"] = self.on
        given = [word for flag, value in flags.items() if value for word in (flag, value)]
        given += ["--exact"] if self.build != "quick" else []
        name = f"./{file}" if str(file).startswith("-") else str(file)
        return shlex.join([*program(), verb, name, *arguments, *given])


def program() -> list[str]:
    """The shortest way to start the kit here: `make check` works without installing it."""
    script = Path(sysconfig.get_path("scripts"), "pk")
    if not script.exists():
        return [sys.executable, "-m", "popcorn_kit"]
    return ["pk"] if shutil.which("pk") == str(script) else [str(script)]
