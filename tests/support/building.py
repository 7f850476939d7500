"""Compiling single sources as the worker does, each in a new folder."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

from popcorn_kit.base.object_store import ObjectStore
from popcorn_kit.worker.compile.cache import Cache
from popcorn_kit.worker.compile.compiler import Compiler
from popcorn_kit.worker.compile.units import Unit


def new_unit(name, source, *flags, program="c++", torchs=("-fPIC",)):
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    (folder / name).write_text(source)
    return Unit(folder / name, folder / "out.o", (program, *torchs, *flags), flags)


def compiler(unit, quick=True, on_provisional_error=print, objects="objects", run_folder=None):
    folders = [unit.folder, run_folder] if run_folder else [unit.folder]
    cache = Cache(ObjectStore(Path(objects).absolute(), 1 << 28), folders, 90, "2.13.0")
    return Compiler(cache, 90, quick, on_provisional_error)


def value_of(unit):
    library = unit.folder / "out.so"
    subprocess.run([unit.command[0], "-shared", unit.output, "-o", library], check=True)
    return ctypes.CDLL(library).value()
