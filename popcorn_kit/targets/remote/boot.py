"""The first code to run on another machine. It keeps a copy of the kit there, and starts the agent.

It is sent as text, and must run far enough in any Python 3 to report a version that is too old.
"""

import sys

_UNUSED_SECONDS = 30 * 86400  # another release's copy is removed once unused for this long


def main(digest: str, other_python: str, is_alone: bool = False) -> None:
    """`other_python` takes over if it exists here, and this Python cannot run a worker."""
    sys.path[:] = [each for each in sys.path if each != "/dev"]  # the empty script's folder
    import os
    import traceback
    from importlib.util import find_spec

    is_old = sys.version_info < (3, 11)
    try:
        if os.isatty(0):  # it would echo the kit's messages, and cut long ones
            _report("terminal")
        elif not (is_alone or _is_chosen()):
            os._exit(0)  # any other status could make srun end the chosen task too
        elif (is_old or not find_spec("torch")) and os.access(other_python, os.X_OK):
            _report("again")
            os.execv(other_python, [other_python, "-iq", "/dev/null"])
        elif is_old:
            _report("old " + sys.version.split()[0])
        else:
            _start_agent(digest)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # or Python would wait for another line


def _is_chosen() -> bool:
    """srun may start several tasks, and give each a copy of the input. The kit picks one."""
    import os

    token = os.urandom(8).hex()
    _report("candidate " + token)
    return sys.stdin.buffer.readline().strip() == token.encode()


def _start_agent(digest: str) -> None:
    import os
    import shutil
    import time
    from pathlib import Path

    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    kits = Path(os.environ.get("POPCORN_KIT_CACHE") or caches / "popcorn-kit").absolute() / "kits"
    if not (kits / digest).is_dir():
        kits.mkdir(parents=True, exist_ok=True)
        for other in kits.iterdir():
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
        _fetch(str(kits), digest)
    os.utime(kits / digest)
    sys.path.insert(0, str(kits / digest))
    from popcorn_kit.targets.remote.agent import serve

    _report("ready")
    serve()


def _fetch(kits: str, digest: str) -> None:
    import base64
    import io
    import tempfile
    import zipfile
    from pathlib import Path

    _report("send")
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.stdin.buffer.readline())))
    with tempfile.TemporaryDirectory(dir=kits) as scratch:
        archive.extractall(Path(scratch, digest))
        try:
            Path(scratch, digest).rename(Path(kits, digest))
        except OSError:  # another command may have installed it first
            if not Path(kits, digest).is_dir():
                raise


def _report(status: str) -> None:
    sys.stdout.write("\npopcorn-kit: " + status + "\n")  # one write, so that tasks do not mix
    sys.stdout.flush()
