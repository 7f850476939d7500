"""Starts the agent in a remote Python that lacks the kit, by sending it the kit's code."""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from popcorn_kit.base.paths import PACKAGE
from popcorn_kit.errors import KitError
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.targets.remote.wire import lines_of

# Python then runs each line of its input. Unlike `-c CODE`, this needs no quoting, so it survives
# commands that pass their arguments to a shell, as ssh does, and those that do not.
# The empty script keeps the working folder off sys.path, as -P does only from Python 3.11 on.
PYTHON_ARGUMENTS = ("-iq", "/dev/null")
PROMPT = ">>> "  # which Python then prints to stderr
_DEPENDENCIES = ("filelock", "platformdirs", "pynvml")  # needed remotely; all pure Python
_MARK = b"popcorn-kit:"  # tells boot.py's lines from what a login script prints


class Pipe(Protocol):
    """The standard input and output of a Python on another machine."""

    def read(self) -> bytes:
        """The next bytes, or b"" once the pipe has closed."""

    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...
    def why_ended(self) -> str:
        """A message for the user about why the pipe has closed."""


def start_agent(pipe: Pipe, name: str, python_advice: str = "", other_python: str = "") -> None:
    """Send boot.py, and the kit's code if it asks, then wait until the agent is ready."""
    digest = kit_digest()

    def send_boot(call: str) -> None:
        boot = f"{Path(__file__).with_name('boot.py').read_text()}\n{call}\n"
        pipe.write(f"exec({boot!a})\n".encode())

    send_boot(f"main({digest!r}, {other_python!r})")
    has_chosen = False
    for line in lines_of(pipe.read):
        match line.partition(_MARK)[2].decode(errors="replace").split():
            case ["ready"]:
                return
            case ["candidate", token] if not has_chosen:
                has_chosen = True
                pipe.write(f"{token}\n".encode())
            case ["again"]:
                send_boot(f"main({digest!r}, '', is_alone=True)")
            case ["send"]:
                pipe.write(base64.b64encode(_kit_archive()) + b"\n")
            case ["terminal"]:
                raise KitError(
                    f"{name} allocates a terminal, and the kit needs a pipe. Leave out -t or --pty."
                )
            case ["old", version]:
                needs = f"{name} has Python {version}, and the kit needs 3.11 or newer."
                raise KitError(f"{needs} {python_advice}".strip())
    raise ConnectionLostError(f"Cannot start the kit on {name}. {pipe.why_ended()}")


@cache
def kit_digest() -> str:
    """A hash of the code that the agent needs. Problems and submissions are sent to each worker."""
    digest = hashlib.sha256()
    for name, content in _kit_files().items():
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
    return digest.hexdigest()[:20]


def _kit_archive() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, content in _kit_files().items():
            zipped.writestr(name, content)
    return archive.getvalue()


@cache
def _kit_files() -> dict[str, bytes]:
    files = {}
    for root in (PACKAGE, *map(_location, _DEPENDENCIES)):
        sources = (path for path in root.rglob("*") if path.suffix in (".py", ".h", ".cpp"))
        for path in sorted(sources) if root.is_dir() else [root]:
            files[path.relative_to(root.parent).as_posix()] = path.read_bytes()
    return files


def _location(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
