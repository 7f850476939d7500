"""Searching for the smallest shape on which a failure still shows."""

from collections.abc import Callable, Iterator, Mapping

from popcorn_kit.engine.steps import Plan
from popcorn_kit.model.cases import Spec

FailsOn = Callable[[Spec], Plan[bool]]  # whether the failure shows on a case


def shrink(spec: Spec, steps: Mapping[str, int], fails: FailsOn) -> Plan[Spec]:
    """Lower each key in `steps`, in multiples of its step, until none can go lower."""
    while True:
        before = spec
        for key, step in steps.items():
            spec = yield from _lowered(spec, key, step, fails)
        if spec == before or len(steps) == 1:
            return spec


def _lowered(spec: Spec, key: str, step: int, fails: FailsOn) -> Plan[Spec]:
    # Scan upwards first: a tail bug comes and goes with the size, so bisection alone would miss it.
    low, high = 0, int(spec[key]) // step
    for count in _counts_to_scan(high):
        if (yield from fails({**spec, key: count * step})):
            high = count
            break
        low = count
    while high - low > 1:
        middle = (low + high) // 2
        shows = yield from fails({**spec, key: middle * step})
        low, high = (low, middle) if shows else (middle, high)
    return {**spec, key: high * step}


def _counts_to_scan(limit: int) -> Iterator[int]:
    """Every count up to 16, then odd counts that about double."""
    count = 1
    while count < limit:
        yield count
        count = count + 1 if count <= 16 else 2 * count - 1
