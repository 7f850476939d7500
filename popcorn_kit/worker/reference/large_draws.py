"""Drawing a generator's large random CPU tensors on the GPU. torch takes one core, for seconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from popcorn_kit.worker.pytrees import is_plain_tensor

# The CPU computes these in fp64. In fp32 the GPU's would have shorter tails.
_SAMPLERS = ("cauchy_", "exponential_", "geometric_", "log_normal_")
_LARGE, _PIECE = 1 << 20, 1 << 24
# The CPU's generator ignores this bit of its seed but reports it, which shows who has seeded it.
_SEEDED_BY_THE_KIT = 1 << 63


@contextmanager
def large_draws_on(device: torch.device, seed: int, on_move: Callable[[], None]) -> Iterator[None]:
    """Seed torch's global CPU generator, and move the large draws from it to the device.

    They get other values of the same distribution. That is faithful only where the case leaves
    them to chance, so it ends if the block seeds that generator itself.
    """
    marked = seed % _SEEDED_BY_THE_KIT | _SEEDED_BY_THE_KIT
    torch.default_generator.manual_seed(marked)
    with _MovedDraws(device, marked, on_move):
        yield


class _MovedDraws(TorchFunctionMode):
    def __init__(self, device: torch.device, marked_seed: int, on_move: Callable[[], None]) -> None:
        super().__init__()
        self._device, self._marked_seed, self._on_move = device, marked_seed, on_move

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options, device = kwargs or {}, self._device
        if torch.compiler.is_compiling() or not self._may_move(func, args, options):
            return func(*args, **options)
        self._on_move()
        tensor, *parameters = args
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        options = options | {"generator": torch.Generator(device).manual_seed(seed)}
        # By way of pinned memory, from which all cores copy.
        size, is_pinned = min(_PIECE, tensor.numel()), device.type == "cuda"
        buffer = torch.empty(size, dtype=tensor.dtype, device="cpu", pin_memory=is_pinned)
        for piece in tensor.detach().view(-1).split(size):
            drawn = torch.empty(len(piece), dtype=torch.float64, device=device)
            func(drawn, *parameters, **options)
            piece.copy_(buffer[: len(piece)].copy_(drawn.to(tensor.dtype)))
        return tensor

    def _may_move(self, func: object, args: Any, options: dict[str, Any]) -> bool:
        if getattr(func, "__qualname__", "").removeprefix("TensorBase.") not in _SAMPLERS:
            return False
        if not (args and is_plain_tensor(args[0]) and options.get("generator") is None):
            return False
        is_large = args[0].is_cpu and args[0].is_contiguous() and args[0].numel() >= _LARGE
        return is_large and torch.default_generator.initial_seed() == self._marked_seed
