"""Tensors on disk. A file holds only bytes: the parent has its layout and its fingerprint."""

import ctypes
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from popcorn_kit.base.paths import cache_folder, kept_limit_bytes
from popcorn_kit.model.protocol import KEPT_SECONDS, Kept
from popcorn_kit.worker import device
from popcorn_kit.worker.pytrees import Data, tensors
from popcorn_kit.worker.reference.fingerprint import SEQUENCES, fingerprint

# A suffix marks what serves only one check: a process's draft, or a file for a single use.
_FILE = re.compile(r"[0-9a-f]{64}(\.\d+|\.once)?")
# A check goes through its inputs in a cycle, so evicting those in use would leave it none.
_IN_USE_SECONDS = 600
_LANES, _PIECE_BYTES = 8, 16 << 20


def write(data: Data, is_single_use: bool = False) -> Kept | None:
    """Write plain data to a file. Return None if there is no room for it."""
    storages = list({_address(each): _storage_bytes(each) for each in tensors(data)}.items())
    sizes = [(len(raw), str(raw.device)) for _, raw in storages]
    layout = json.dumps([sizes, _encoded(data, [address for address, _ in storages])])
    kept = Kept(fingerprint(data), layout, is_single_use=is_single_use)
    draft, size = _path(kept).with_suffix(f".{os.getpid()}"), sum(size for size, _ in sizes)
    try:
        with FileLock(_folder() / "lock"):
            if not make_room(size):
                return None
            with draft.open("wb") as file:
                file.truncate(size)  # so that another writer counts it
        with draft.open("r+b") as file:
            _transfer(_write_piece, file.fileno(), [raw for _, raw in storages])
        draft.replace(_path(kept))
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return None
    return kept


def read(kept: Kept) -> Data:
    """A new copy of the data, or None if its file is gone or holds anything else."""
    sizes, encoded = json.loads(kept.layout)
    storages = [torch.empty(size, dtype=torch.uint8, device=place) for size, place in sizes]
    try:
        with _path(kept).open("rb") as file:
            _transfer(_read_piece, file.fileno(), storages)
    except OSError:
        return None
    with suppress(OSError):
        _path(kept).unlink() if kept.is_single_use else os.utime(_path(kept))
    data = _decoded(encoded, storages)
    return data if fingerprint(data) == kept.fingerprint else None


def make_room(size: int) -> bool:
    """Evict what has expired, then the least recently used. Return whether `size` more fits."""
    files = []
    for path in _folder().iterdir():
        with suppress(FileNotFoundError):
            if _FILE.fullmatch(path.name):
                age = time.time() - (status := path.stat()).st_mtime
                if age > (_IN_USE_SECONDS if path.suffix else KEPT_SECONDS):
                    path.unlink()
                else:
                    files.append((age, status.st_size, path))
    total = sum(size for _, size, _ in files)
    limit = min(kept_limit_bytes(), (total + shutil.disk_usage(_folder()).free) // 2)
    for age, own_size, path in sorted(files, reverse=True):
        is_in_the_way = total + size > limit >= size and age > _IN_USE_SECONDS
        if total > limit or is_in_the_way:
            path.unlink(missing_ok=True)
            total -= own_size
    return total + size <= limit


def _folder() -> Path:
    (folder := cache_folder() / "kept").mkdir(parents=True, exist_ok=True)
    return folder


def _path(kept: Kept) -> Path:
    assert _FILE.fullmatch(kept.fingerprint)
    return (_folder() / kept.fingerprint).with_suffix(".once" if kept.is_single_use else "")


def _address(tensor: torch.Tensor) -> tuple[int, torch.device]:
    return tensor.untyped_storage().data_ptr(), tensor.device


def _storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _encoded(item: Data, storages: list[tuple[int, torch.device]]) -> tuple[str, Any]:
    """The structure as JSON. Tensors are views of storages, so strides and aliasing survive."""
    if isinstance(item, torch.Tensor):
        view = item.storage_offset(), item.shape, item.stride()
        dtype = str(item.dtype).removeprefix("torch.")
        return "tensor", (storages.index(_address(item)), dtype, view, item.requires_grad)
    if isinstance(item, dict):
        return "dict", [(key, _encoded(value, storages)) for key, value in item.items()]
    if isinstance(item, tuple | list):
        return type(item).__name__, [_encoded(each, storages) for each in item]
    return "value", item


def _decoded(encoded: Any, storages: Sequence[torch.Tensor]) -> Data:
    match encoded:
        case "tensor", (index, dtype, view, requires_grad):
            raw = storages[index]
            tensor = torch.empty(0, dtype=getattr(torch, dtype), device=raw.device)
            return tensor.set_(raw.untyped_storage(), *view).requires_grad_(requires_grad)
        case "dict", pairs:
            return {key: _decoded(value, storages) for key, value in pairs}
        case kind, items if kind in SEQUENCES:
            return SEQUENCES[kind]([_decoded(each, storages) for each in items])
    return encoded[1]


def _transfer(
    move: Callable[[int, int, torch.Tensor, torch.Tensor], None],
    descriptor: int,
    storages: Sequence[torch.Tensor],
) -> None:
    """Move the storages in pieces, each through a pinned buffer. One thread is too slow for it."""
    pieces, offset = [], 0
    for piece in (each for raw in storages for each in raw.split(_PIECE_BYTES) if len(each)):
        pieces.append((offset, piece))
        offset += len(piece)

    def lane(own: Sequence[tuple[int, torch.Tensor]]) -> None:
        size = max((len(piece) for _, piece in own), default=0)
        buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.ON_GPU)
        for start, piece in own:
            move(descriptor, start, piece, buffer[: len(piece)])

    if not device.ON_GPU:  # the emulated GPU serves one thread
        lane(pieces)
        return
    device.synchronize()  # the lanes use the default stream, whichever this thread does
    with ThreadPoolExecutor(_LANES) as pool:
        list(pool.map(lane, (pieces[first::_LANES] for first in range(_LANES))))


def _read_piece(descriptor: int, offset: int, piece: torch.Tensor, buffer: torch.Tensor) -> None:
    if os.preadv(descriptor, [_memory_of(buffer)], offset) != len(buffer):
        raise OSError("the file is cut short")
    piece.copy_(buffer)


def _write_piece(descriptor: int, offset: int, piece: torch.Tensor, buffer: torch.Tensor) -> None:
    if os.pwrite(descriptor, _memory_of(buffer.copy_(piece)), offset) != len(buffer):
        raise OSError("the disk is full")


def _memory_of(buffer: torch.Tensor) -> memoryview:
    """Without NumPy, which a target may lack."""
    return memoryview((ctypes.c_char * len(buffer)).from_address(buffer.data_ptr()))
