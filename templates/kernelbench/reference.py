"""Any KernelBench problem, under the names that the boards use."""

import inspect
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import kernelbench_problem as problem
from task import input_t, output_t

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = 1e-4  # KernelBench's for fp32, both relative and absolute
_WEIGHT_SEED = 42
_CHUNK = 1 << 26  # results reach 6 GB, and a comparison makes several temporaries
_built: list[torch.nn.Module] = []


def generate_input(seed: int) -> input_t:
    """Drawn where they are used. KernelBench draws on the CPU, which takes seconds a trial."""
    _seed(seed)
    with torch.device(DEVICE):
        return tuple(map(_placed, problem.get_inputs()))


def build(model_class: Callable[..., torch.nn.Module]) -> torch.nn.Module:
    """Every model is made after the same seeding, so that their weights agree."""
    _seed(_WEIGHT_SEED)
    settings = list(map(_placed, problem.get_init_inputs()))
    _seed(_WEIGHT_SEED)
    with torch.no_grad():
        return model_class(*settings).to(device=DEVICE, dtype=torch.float32)


def ref_kernel(data: input_t) -> output_t:
    if not _built:
        _built.append(build(problem.Model))
    with torch.no_grad():
        result: output_t = _built[0](*data)
    return result


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    pairs = zip(tree_leaves(output), tree_leaves(ref_kernel(data)), strict=True)
    return next((each for pair in pairs if not (each := _compared(*pair))[0]), (True, ""))


def _compared(output: torch.Tensor, expected: torch.Tensor) -> tuple[bool, str]:
    if output.shape != expected.shape:
        return False, f"The shape is {list(output.shape)}, not {list(expected.shape)}."
    chunks = zip(*(each.reshape(-1).split(_CHUNK) for each in (expected, output)), strict=True)
    is_close = all(torch.allclose(want, got, TOLERANCE, TOLERANCE) for want, got in chunks)
    return is_close, "" if is_close else f"The result is not within {TOLERANCE:g} of Model's."


def further_arguments() -> list[Any]:
    """What a function of the inputs needs besides: the weights, and the constructor's settings."""
    _seed(_WEIGHT_SEED)
    settings = inspect.signature(problem.Model).bind(*problem.get_init_inputs())
    settings.apply_defaults()
    weights = [each.detach() for each in build(problem.Model).parameters()]
    return [*weights, *settings.arguments.values()]


def kit_outline() -> SimpleNamespace:
    """The shapes and the work, without the memory."""
    counter, result, weights = FlopCounterMode(display=False), (), []
    with torch.device("meta"), torch.no_grad():
        inputs = tuple(problem.get_inputs())
        with suppress(Exception), counter:  # some models need values, or a GPU
            model = problem.Model(*problem.get_init_inputs())
            weights, result = list(model.parameters()), model(*inputs)
    flops, tolerance = counter.get_total_flops(), (TOLERANCE, TOLERANCE)
    return SimpleNamespace(
        inputs=inputs, weights=weights, result=result, flops=flops, tolerance=tolerance
    )


def _seed(seed: int) -> None:
    random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**32)
    if numpy := sys.modules.get("numpy"):  # which a machine may lack
        numpy.random.seed(seed % 2**32)


def _placed(item: Any) -> Any:
    if not isinstance(item, torch.Tensor):
        return item
    return item.to(DEVICE, torch.float32 if item.is_floating_point() else item.dtype)
