"""Telling equal data from different data, at the speed of the device's memory."""

import random
from functools import cache

import torch
from torch.utils import _pytree as pytree

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.worker.poison import as_bytes
from popcorn_kit.worker.pytrees import Data, in_memory_order, is_plain_tensor

_ROW_WORDS = 1 << 12
_CHUNK_ROWS = 1 << 12  # so that the products take 128 MiB at most
_PLAIN_VALUES = (bool, int, float, str, type(None))
SEQUENCES = {each.__name__: each for each in (tuple, list, *torch.return_types.all_return_types)}


def is_plain(data: Data) -> bool:
    """Whether bytes and literals say all about it. Anything else may behave as it likes."""
    if type(data) in SEQUENCES.values():
        return all(map(is_plain, data))
    if type(data) is dict:
        return all(type(key) in (str, int) and is_plain(item) for key, item in data.items())
    if not is_plain_tensor(data):
        return type(data) in _PLAIN_VALUES
    is_special = data.is_meta or data.is_nested or data.is_quantized
    return not (is_special or data.is_conj() or data.is_neg() or vars(data))


def fingerprint(data: Data) -> str:
    """A hash of plain data: its structure, its values, and each tensor's layout and bytes."""
    return hash_of(pytree.tree_map_only(torch.Tensor, _described, data))


def _described(tensor: torch.Tensor) -> tuple[object, ...]:
    raw = as_bytes(in_memory_order(tensor))
    if len(raw) % 4 or raw.storage_offset() % 4:
        raw = torch.cat([raw, raw.new_zeros(-len(raw) % 4)])
    form = tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.requires_grad
    return *form, _hash_of_words(raw.view(torch.int32)) if len(raw) else None


def _hash_of_words(words: torch.Tensor) -> list[int]:
    """Shrink the words by weighted sums of rows, until few enough are left to read back.

    Words have 32 bits and weights 64, so two different rows have equal sums for at most one in
    2**33 choices of weights. With words as wide as the weights, two flipped signs would cancel.
    """
    weights = _weights(words.device)
    whole = len(words) // _ROW_WORDS * _ROW_WORDS
    chunks = words[:whole].view(-1, _ROW_WORDS).split(_CHUNK_ROWS) if whole else ()
    rest = words[whole:] * weights[: len(words) - whole]
    sums = torch.cat([*((rows * weights).sum(1) for rows in chunks), rest.sum(0, keepdim=True)])
    return sums.tolist() if len(sums) < 64 else _hash_of_words(sums.view(torch.int32))


@cache
def _weights(device: torch.device) -> torch.Tensor:
    """The same in every process, and drawn without touching torch's generators."""
    drawn = bytearray(random.Random(0).randbytes(8 * _ROW_WORDS))
    return torch.frombuffer(drawn, dtype=torch.int64).to(device)
