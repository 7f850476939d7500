"""What a new worker can do before it knows its problem."""

import threading
from contextlib import suppress
from importlib import import_module

import torch

from popcorn_kit.model.protocol import Prepare
from popcorn_kit.worker import device
from popcorn_kit.worker.turns import TURNS


def prepare(request: Prepare) -> None:
    """A failure here recurs in the request that needs the same thing, which can report it."""
    if device.ON_GPU and request.is_idle:
        _start_gpu(loads_kernels=True)  # not in a thread, where it could spoil a graph's capture
    elif device.ON_GPU:
        threading.Thread(target=_start_gpu, daemon=True).start()
    for name in request.imports:
        with suppress(Exception):
            import_module(name)


def _start_gpu(loads_kernels: bool = False) -> None:
    with suppress(Exception), TURNS.in_background("starting CUDA"):
        device.raise_launch_error()  # creates the context
        if loads_kernels:
            _load_kernels()
            device.release_memory()


def _load_kernels() -> None:
    """Use the operators that every check needs. CUDA takes tens of milliseconds to load each."""
    values = torch.randn(8, device=device.DEVICE, generator=torch.Generator(device.DEVICE))
    error = (values.bfloat16().float() - values).abs_().mul(2).add_(1).div(values)
    counts = error.nan_to_num_().clamp_(0, 1).ceil_().to(torch.uint8).bincount()
    torch.stack([error.max(), error.sum(), (error > values).count_nonzero()]).cpu()
    torch.equal(counts, counts.clone())
    (counts != 0).any().item()
