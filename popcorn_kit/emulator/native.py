"""Compiling and loading the emulator's C++: its core once, and each form of an instruction once."""

import ctypes
import hashlib
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from popcorn_kit.base.cuda.toolchain import host_compiler
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.linux import cpu_features, usable_cores
from popcorn_kit.base.paths import cache_folder

CORE = Path(__file__).with_name("core")
_FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", "-march=native", "-shared", "-fPIC", "-w"),
    *("-fwrapv", "-fno-strict-aliasing", "-fno-semantic-interposition"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
_HANDLERS_PER_JOB = 12  # fewer are not worth a compiler of their own


class CompilerError(Exception):
    """The host's C++ compiler is missing, or has failed on the emulator's code."""


@cache
def source_digest() -> str:
    """A hash of the emulator's own source, which keys everything that it caches."""
    files = sorted(path for path in CORE.parent.rglob("*") if path.suffix in (".py", ".h", ".cpp"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@cache
def _folder() -> Path:
    """Where the libraries are kept. They use every instruction that this processor has."""
    features = cpu_features()
    core = [path.read_bytes() for path in sorted(CORE.iterdir())]
    folder = cache_folder() / "emulator" / hash_of(core, _FLAGS, platform.machine(), features)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _compile(source: str, library: Path) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        draft, compiler = Path(scratch, "draft.so"), host_compiler()
        command = [compiler, *_FLAGS, f"-I{CORE}", "-x", "c++", "-", "-pthread", "-o", str(draft)]
        try:
            subprocess.run(command, input=source, capture_output=True, text=True, check=True)
        except FileNotFoundError:
            raise CompilerError(f"There is no {compiler}") from None
        except subprocess.CalledProcessError as error:
            raise CompilerError(error.stderr[:2000]) from None
        draft.replace(library)


@cache
def core() -> ctypes.CDLL:
    library = _folder() / "core.so"
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            sources = sorted(CORE.glob("*.cpp"))
            _compile("".join(f'#include "{path.name}"\n' for path in sources), library)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def handler_addresses(bodies: Sequence[str]) -> list[int | None]:
    """The functions with these bodies, or None for an empty one.

    Those that are new are compiled together. Each gets a symbolic link to its library.
    """
    names = {body: f"handler_{hash_of(body)[:24]}" for body in bodies if body}
    missing = [body for body, name in names.items() if not (_folder() / name).exists()]
    jobs = min(usable_cores(), -(-len(missing) // _HANDLERS_PER_JOB))
    with ThreadPoolExecutor() as pool:
        batches = ({names[body]: body for body in missing[n::jobs]} for n in range(jobs))
        builds = pool.map(_build, batches)
        core()
        list(builds)
    return [_address(names[body]) if body else None for body in bodies]


def _build(bodies: dict[str, str]) -> None:
    source = '#include "matrices.h"\nusing namespace emu;\n' + "".join(
        f'extern "C" void {name}(Warp& w, const u32* at, u32 mask) {{ {body} }}\n'
        for name, body in bodies.items()
    )
    library = _folder() / f"{hash_of(source)[:24]}.so"
    _compile(source, library)
    for name in bodies:
        with suppress(FileExistsError):
            (_folder() / name).symlink_to(library.name)


@cache
def _address(name: str) -> int | None:
    return ctypes.cast(ctypes.CDLL(str(_folder() / name))[name], ctypes.c_void_p).value
