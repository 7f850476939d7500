"""The build cache that outlasts a run of the tests, in .pytest_cache.

The kit keys an entry by its source, flags, headers and compiler. The tests also need it to come
from today's code, or it would hide a fault in that code.
"""

import subprocess
from functools import cache

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import ObjectStore, build_store
from tests.support.kit import ROOT

# The code that makes entries. The emulator has its own source in the keys of its entries.
_BUILDERS = ("base", "worker/compile", "worker/emulation/triton_driver.py")


def digest_of_builders():
    places = (ROOT / "popcorn_kit" / name for name in _BUILDERS)
    files = (file for place in places for file in sorted(place.rglob("*.py")) or [place])
    return hash_of([file.read_bytes() for file in files])


def drop_outdated(folder, digest):
    """Drop every entry if other code has made them, and in any case all but the builds."""
    stamp, store = folder / "made by", ObjectStore(folder, limit_bytes=0)
    is_current = stamp.exists() and stamp.read_text() == digest
    for path in folder.glob("*.entry"):
        found = is_current and store.get(path.stem)
        if not (found and _is_of_a_build(*found)):
            path.unlink()
    stamp.write_text(digest)


def _is_of_a_build(metadata, content):
    is_measurement = isinstance(metadata, float)  # its date
    is_kernelguards_report = isinstance(metadata, list) and not content
    return not (is_measurement or is_kernelguards_report)


def remembered_from_nvcc(make, *inputs):
    """The text that `make` gets from nvcc. `inputs` must hold its flags and all our own sources."""
    store, key = build_store(), hash_of("nvcc's output", _nvcc_version(), *inputs)
    if found := store.get(key):
        return found[1].decode()
    store.put(key, None, (text := make()).encode())
    return text


@cache
def _nvcc_version():
    return subprocess.check_output([find_tool("nvcc"), "--version"], text=True)
