"""Giving a copy the address of a freed one, as CUDA's caching allocator does and malloc may not."""

import torch

from popcorn_kit.emulator.allocations import DEVICE_BIT
from popcorn_kit.worker.emulation import GPU, tensors
from popcorn_kit.worker.pytrees import Data, clone, is_plain_tensor, leaves, with_leaves


class Recycler:
    def __init__(self) -> None:
        self._memory: dict[object, torch.Tensor] = {}  # by a leaf's index and layout

    def __call__(self, data: Data) -> Data:
        return with_leaves(data, [self._copy(*each) for each in enumerate(leaves(data))])

    def _copy(self, index: int, item: Data) -> Data:
        if not (is_plain_tensor(item) and item.is_cuda) or item.requires_grad:
            return clone(item)
        key = index, item.dtype, item.shape, item.stride()
        with tensors.unemulated(item) as (values,):
            memory = self._memory.get(key)
            if memory is None or GPU.memory.containing(memory.data_ptr() | DEVICE_BIT):
                memory = tensors.realigned(torch.empty_like(values), keeps_values=False)
            self._memory[key] = memory.copy_(values)
            return tensors.to_device(memory)
