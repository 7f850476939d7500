"""The build cache that outlasts a run of the tests, in .pytest_cache.

The kit keys an entry by its source, flags, headers and compiler. The tests also need it to come
from today's code, or it would hide a fault in that code.
"""

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import ObjectStore
from tests.support.kit import ROOT

# The code that makes entries. The emulator has its own source in the keys of its entries.
_BUILDERS = ("base", "source/rules", "worker/compile", "worker/emulation/triton_driver.py")


def digest_of_builders():
    places = (ROOT / "popcorn_kit" / name for name in _BUILDERS)
    files = (file for place in places for file in sorted(place.rglob("*.py")) or [place])
    return hash_of([file.read_bytes() for file in files])


def drop_outdated(folder, digest):
    """Drop every entry if other code has made them, and in any case the measurements."""
    stamp, store = folder / "made by", ObjectStore(folder, limit_bytes=0)
    is_current = stamp.exists() and stamp.read_text() == digest
    for path in folder.glob("*.entry"):
        found = is_current and store.get(path.stem)
        if not found or isinstance(found[0], float):  # a measurement's metadata is its date
            path.unlink()
    stamp.write_text(digest)
