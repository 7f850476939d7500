"""Running and timing whole `pk` commands, in a workspace of their own."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from popcorn_kit.base.paths import PACKAGE, program


def pk(*arguments: str, accepted: Sequence[int] = (0,), **variables: str) -> Any:
    """The command's JSON."""
    command, environment = [*program(), *arguments, "--json"], os.environ | variables
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    if done.returncode not in accepted:
        raise subprocess.CalledProcessError(done.returncode, command, done.stdout)
    return json.loads(done.stdout)


def median_seconds(action: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        started = time.monotonic()
        action()
        times.append(time.monotonic() - started)
    return statistics.median(times)


@contextmanager
def workspace(checkout: Path = PACKAGE.parent) -> Iterator[None]:
    """An empty working folder, with its own history, build cache and agent, for this kit."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {
            "TMPDIR": folder,
            "POPCORN_KIT_HOME": f"{folder}/state",
            "POPCORN_KIT_CACHE": f"{folder}/cache",
            "PYTHONPATH": f"{checkout}:{os.environ.get('PYTHONPATH', '')}".strip(":"),
        }
        try:
            yield
        finally:
            pk("agents", "--stop")
            os.environ.clear()
            os.environ |= before
