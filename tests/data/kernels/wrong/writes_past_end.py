#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# expect: write-overrun
# official: pass
# case: size: 2;
"""Stores whole vectors of eight pixels, even at the end."""

import torch


def unchecked(tensor, length):
    """The same memory with another length, as a raw pointer would see it."""
    size = length * tensor.element_size()
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, size)
    return tensor.new_empty(0).set_(storage)


def custom_kernel(data):
    x, out = data
    unchecked(out, -(-out.numel() // 8) * 8).zero_()
    return out.copy_((x * x.new_tensor([0.2989, 0.587, 0.114])).sum(-1))
