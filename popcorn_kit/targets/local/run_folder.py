"""One worker's own folder: the staged files and everything built from them."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from popcorn_kit.base.paths import cache_folder
from popcorn_kit.base.shared_slot import SharedSlot
from popcorn_kit.model.protocol import CALL_STATE_FILE

_PREFIX = "popcorn-kit-run-"


class RunFolder:
    """A temporary folder, locked while in use so that a later run can tell if it is abandoned."""

    def __init__(self) -> None:
        runs = cache_folder() / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        with FileLock(runs / "lock"):
            _remove_abandoned(runs)
            self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=runs))
            # Ctrl-C can come before anyone owns the worker, or while it is being closed.
            self._at_exit = weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
            self._lock = FileLock(self.root / "lock", thread_local=False)
            self._lock.acquire()
        self.stage = self.root / "stage"
        self.stage.mkdir()
        self.stacks = self.root / "stacks.txt"
        self.call_state = SharedSlot.create(self.root / CALL_STATE_FILE)

    def environment(self, cold: bool) -> dict[str, str]:
        """Variables that put builds here; if `cold`, also Triton's and torch.compile's caches."""
        folders = {"TORCH_EXTENSIONS_DIR": "extensions"}
        if cold:
            folders |= {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
        return {name: str(self.root / folder) for name, folder in folders.items()}

    def put(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self.stage / name).parent.mkdir(parents=True, exist_ok=True)
            (self.stage / name).write_bytes(content)

    def remove(self) -> None:
        self.call_state.close()
        shutil.rmtree(self.root, ignore_errors=True)
        self._at_exit.detach()
        self._lock.release()


def _remove_abandoned(runs: Path) -> None:
    for folder in runs.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), FileLock(folder / "lock", blocking=False):
            shutil.rmtree(folder, ignore_errors=True)
