"""Drawing a generator's large random CPU tensors on the GPU. torch takes one core, for seconds."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

from popcorn_kit.worker.pytrees import is_plain_tensor, tensors

# The CPU computes these in fp64. In fp32 the GPU's would have shorter tails.
_SAMPLERS = ("cauchy_", "exponential_", "geometric_", "log_normal_")
_DRAWS = ("sample", "rsample", *_SAMPLERS)
_SCALINGS, _TRANSFERS = ("add", "sub", "mul"), ("to", "cuda")
_LARGE, _PIECE = 1 << 20, 1 << 24
# The CPU's generator ignores this bit of its seed but reports it, which shows who has seeded it.
_SEEDED_BY_THE_KIT = 1 << 63


def sends_draws_at_once(source: bytes) -> bool:
    """Whether every draw in the code goes straight into a transfer, as in `d.sample(n).cuda()`."""
    attributes = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Attribute)]
    sent = {getattr(each.value, "func", None) for each in attributes if each.attr in _TRANSFERS}
    return all(each in sent for each in attributes if each.attr in _DRAWS)


@contextmanager
def large_draws_on(
    device: torch.device, seed: int, are_sent_at_once: bool, on_move: Callable[[], None]
) -> Iterator[None]:
    """Seed torch's global CPU generator, and move the large draws from it to the device.

    They get other values of the same distribution. That is faithful only where the case leaves
    them to chance, so it ends if the block seeds that generator itself.

    Draws that `are_sent_at_once` reach the CPU only if torch uses them there. Any others do so
    right away, since a thread or an extension could read them unseen.
    """
    marked = seed % _SEEDED_BY_THE_KIT | _SEEDED_BY_THE_KIT
    torch.default_generator.manual_seed(marked)
    with (draws := _MovedDraws(device, marked, are_sent_at_once, on_move)):
        yield
    for storage in list(draws.pending):
        draws.copy_back(storage)


class _MovedDraws(TorchFunctionMode):
    def __init__(
        self,
        device: torch.device,
        marked_seed: int,
        are_sent_at_once: bool,
        on_move: Callable[[], None],
    ) -> None:
        super().__init__()
        self._are_sent_at_once = are_sent_at_once
        self._device, self._marked_seed, self._on_move = device, marked_seed, on_move
        # The values of each CPU storage that is still unwritten.
        self.pending: WeakKeyDictionary[torch.UntypedStorage, torch.Tensor] = WeakKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **options)
        name = getattr(func, "__qualname__", "").removeprefix("TensorBase.")
        if name in _SAMPLERS and self._may_move(args[0], options):
            self._on_move()
            storage = args[0].untyped_storage()
            self.pending[storage] = self._drawn(func, *args, **options)
            if not self._are_sent_at_once:
                self.copy_back(storage)
            return args[0]
        if self.pending and (result := self._on_device(name, func, args, options)) is not None:
            return result
        for each in tensors((args, options)) if self.pending else ():
            if each.layout == torch.strided and each.is_cpu:
                self.copy_back(each.untyped_storage())
        return func(*args, **options)

    def copy_back(self, storage: torch.UntypedStorage) -> None:
        if (values := self.pending.pop(storage, None)) is not None:
            storage.copy_(values.untyped_storage())

    def _may_move(self, tensor: Any, options: dict[str, Any]) -> bool:
        if not (_fills_its_storage(tensor) and options.get("generator") is None):
            return False
        is_seeded = torch.default_generator.initial_seed() != self._marked_seed
        return tensor.numel() >= _LARGE and not is_seeded

    def _drawn(
        self, sampler: Callable[..., Any], like: torch.Tensor, *parameters: Any, **options: Any
    ) -> torch.Tensor:
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        options |= {"generator": torch.Generator(self._device).manual_seed(seed)}
        values = torch.empty_like(like, device=self._device)
        for piece in values.view(-1).split(_PIECE):
            drawn = torch.empty_like(piece, dtype=torch.float64)
            piece.copy_(sampler(drawn, *parameters, **options))
        return values

    def _on_device(
        self, name: str, func: Callable[..., Any], args: Any, options: dict[str, Any]
    ) -> torch.Tensor | None:
        """The call's result, if the device's values are all that it needs."""
        moved = [self._values_of(each) for each in args]
        if name in _TRANSFERS and moved[0] is not args[0]:
            target = func(args[0].new_empty([0] * args[0].dim()), *args[1:], **options)
            if target.device.type == self._device.type:
                return torch.clone(func(moved[0], *args[1:], **options))
        others = [each for each, values in zip(args, moved, strict=True) if each is values]
        if name in _SCALINGS and not options and len(others) == 1 and _is_scalar(others[0]):
            values = func(*moved)
            result = torch.empty_like(values, device="cpu")  # untouched pages cost nothing
            self.pending[result.untyped_storage()] = values
            return result
        return None

    def _values_of(self, item: Any) -> Any:
        values = self.pending.get(item.untyped_storage()) if _fills_its_storage(item) else None
        is_alike = values is not None and (values.shape, values.dtype) == (item.shape, item.dtype)
        return values if is_alike else item


def _fills_its_storage(item: Any) -> bool:
    """Whether it is a CPU tensor with all of its storage, in order, which NumPy does not share."""
    if not (is_plain_tensor(item) and item.is_cpu and item.is_contiguous()) or item.requires_grad:
        return False
    return (storage := item.untyped_storage()).resizable() and storage.nbytes() == item.nbytes


def _is_scalar(item: Any) -> bool:
    if is_plain_tensor(item):
        return item.is_cpu and item.dim() == 0 and not item.requires_grad
    return isinstance(item, int | float)
