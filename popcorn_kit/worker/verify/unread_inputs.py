"""Finding inputs that a solution does not read, and which SOL-ExecBench's draws never vary."""

import re
from contextlib import suppress

import torch

from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.compare import as_real
from popcorn_kit.worker.emulation.tensors import unemulated
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.poison import HUGE, Poison
from popcorn_kit.worker.pytrees import (
    Data,
    clone,
    in_memory_order,
    is_plain_tensor,
    leaves,
    tensors,
)
from popcorn_kit.worker.reference.declared import Tensors
from popcorn_kit.worker.verify.guarded_call import GuardedCall, GuardedInput, same_results

_PARAMETER = re.compile(r"(?:.*_)?(?:weight|bias|gamma|beta)[0-9]*")
_SPREAD = 0.25  # of the values that replace a constant, around it
# The tolerance was set for the constants, so only this share of an output's norm is surely wrong.
_SURELY_WRONG = 0.05


def unread_inputs(guarded: GuardedInput, right: GuardedCall) -> list[Symptom]:
    """`right` is the latest call on the input."""
    if not isinstance(reference := guarded.reference, DefinedReference):
        return []
    inputs = zip(reference.definition.inputs, guarded.data, strict=False)
    floats = {at: each.name for at, (each, value) in enumerate(inputs) if _can_vary(value)}
    return _cached_result(reference, guarded, right, floats) or _ignored_constants(
        reference, guarded, right, floats
    )


def _cached_result(
    reference: DefinedReference, guarded: GuardedInput, right: GuardedCall, floats: dict[int, str]
) -> list[Symptom]:
    """Reverse a stretch of each input, which a cache keyed on a few values would miss.

    That may be no legal input, so only an output that has not changed at all is wrong.
    """
    data, has_changed = clone(guarded.data, keeps_strides=True), False
    for at in floats:
        with unemulated(data[at]) as (plain,):
            flat = in_memory_order(plain).view(-1)
            stretch = flat[len(flat) * 5 // 16 + 1 : len(flat) * 7 // 16]
            # A mask has few values, and a solution may rely on its pattern.
            if 4 * (stretch != stretch.flip(0)).count_nonzero() > 3 * len(stretch):
                stretch.copy_(stretch.flip(0))
                has_changed = True
    if not has_changed:
        return []
    pairs = zip(leaves(right.result), leaves(_result(guarded, data)), strict=False)
    unchanged = {at: old for at, (old, new) in enumerate(pairs) if same_results(old, new)}
    if not (unchanged and _refuses(reference, data, unchanged)):
        return []
    message = (
        "With a part of each input changed, the call returns the answer to the earlier values. "
        "Compute the result on every call."
    )
    return [Symptom("stale-result", message, may_pass_on_server=True)]


def _ignored_constants(
    reference: DefinedReference, guarded: GuardedInput, right: GuardedCall, floats: dict[int, str]
) -> list[Symptom]:
    """Vary the weights that are all ones and the biases that are all zeros."""
    named = {at: guarded.data[at] for at, name in floats.items() if _PARAMETER.fullmatch(name)}
    if not (constant := [at for at, each in named.items() if each.min() == each.max()]):
        return []
    data = clone(guarded.data, keeps_strides=True)
    torch.manual_seed(0)
    for at in constant:
        data[at].add_(torch.randn_like(data[at]), alpha=_SPREAD)
    result = _result(guarded, data)
    if not (expected := _refuses(reference, data, dict(enumerate(leaves(result))))):
        return []
    if reference.form_faults(result, expected):
        return []
    before = map(_relative_error, tensors(right.result), guarded.expected)
    after = map(_relative_error, tensors(result), expected)
    if not any(new > _SURELY_WRONG + 4 * old for old, new in zip(before, after, strict=True)):
        return []
    names = ", ".join(f"`{floats[at]}`" for at in constant)
    message = (
        f"The evaluator fills {names} with one value, and with varied values the result is wrong. "
        "Read each element, at its own index, on every call."
    )
    return [Symptom("wrong-values", message, may_pass_on_server=True)]


def _can_vary(value: object) -> bool:
    return (
        is_plain_tensor(value)
        and value.is_floating_point()
        and value.element_size() > 1
        and value.numel() > 1
        and not value.requires_grad
        and in_memory_order(value).is_contiguous()
    )


def _result(guarded: GuardedInput, data: Data) -> Data:
    guarded_data = guarded.memory.load(data, poison := Poison(HUGE, HUGE))
    with guarded.memory.poisoning(poison):
        return guarded.submission.call(guarded_data)


def _refuses(reference: DefinedReference, data: Data, outputs: dict[int, Data]) -> Tensors:
    """The reference's result, if the checker accepts that but not with `outputs` in place."""
    with suppress(Exception):  # the reference need not take the changed input
        expected = reference.expected(data)
        mixed = tuple(outputs.get(at, each) for at, each in enumerate(expected))
        results = (each if len(each) > 1 else each[0] for each in (expected, mixed))
        complaints = [reference.verdict(data, each, expected).complaint for each in results]
        return expected if complaints[1] and not complaints[0] else ()
    return ()


def _relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    with unemulated(got, want) as plain:
        got, want = (as_real(each).float().nan_to_num(0, 0, 0) for each in plain)
        return float((got - want).norm() / want.norm())
