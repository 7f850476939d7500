"""A submission's own folder: the staged files and everything built from them."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from popcorn_kit.paths import cache_folder
from popcorn_kit.targets.locks import held


class Workspace:
    def __init__(self, owner: str) -> None:
        key = hashlib.sha256(ascii((owner, sys.prefix)).encode()).hexdigest()[:16]
        self.root = cache_folder() / "builds" / key
        self.stage = self.root / "stage"
        self.extensions = self.root / "extensions"
        self.stacks = self.root / "stacks.txt"

    @contextmanager
    def staged(self, files: Mapping[str, bytes], on_wait: Callable[[], None]) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with held(self.root / "in-use.lock", on_wait):
            shutil.rmtree(self.stage, ignore_errors=True)
            self.stage.mkdir()
            for name, content in files.items():
                (self.stage / name).write_bytes(content)
            yield
