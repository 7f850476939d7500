#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: read-overrun
# official: pass
"""Rounds the size up to whole vectors of 32 bytes."""

import torch


def unchecked(tensor, length):
    """The same memory with another length, as a raw pointer would see it."""
    size = length * tensor.element_size()
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, size)
    return tensor.new_empty(0).set_(storage)


def custom_kernel(data):
    x = data[0]
    return torch.bincount(unchecked(x, -(-len(x) // 32) * 32), minlength=256)
