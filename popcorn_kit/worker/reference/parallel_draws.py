"""Drawing a generator's large random CPU tensors on all cores. torch takes one, for seconds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from popcorn_kit.worker.pytrees import is_plain_tensor

_SAMPLERS = ("cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "uniform_")
_PIECE = 1 << 21  # fixed, so that the values do not depend on the number of cores
# The CPU's generator ignores this bit of its seed but reports it, which shows who has seeded it.
_SEEDED_BY_THE_KIT = 1 << 63


@contextmanager
def parallel_draws(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator, and split the large draws from it.

    The values differ from those of one long draw, with the same distribution. That is faithful only
    where the case leaves them to chance, so it ends if the block seeds that generator itself.
    """
    marked = seed % _SEEDED_BY_THE_KIT | _SEEDED_BY_THE_KIT
    torch.default_generator.manual_seed(marked)
    with _SplitDraws(marked):
        yield


class _SplitDraws(TorchFunctionMode):
    def __init__(self, marked_seed: int) -> None:
        super().__init__()
        self._marked_seed = marked_seed

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if torch.compiler.is_compiling() or not self._may_split(func, args, options):
            return func(*args, **options)
        tensor, *parameters = args
        pieces = tensor.detach().view(-1).split(_PIECE)
        first_seed = int(torch.randint(1 << 32, (), device="cpu"))

        def draw(number: int) -> None:
            generator = torch.Generator().manual_seed(first_seed + number)
            func(pieces[number], *parameters, **options | {"generator": generator})

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(draw, range(len(pieces))))
        return tensor

    def _may_split(self, func: object, args: Any, options: dict[str, Any]) -> bool:
        if getattr(func, "__qualname__", "").removeprefix("TensorBase.") not in _SAMPLERS:
            return False
        if not (args and is_plain_tensor(args[0]) and options.get("generator") is None):
            return False
        is_large = args[0].is_cpu and args[0].is_contiguous() and args[0].numel() > _PIECE
        return is_large and torch.default_generator.initial_seed() == self._marked_seed
