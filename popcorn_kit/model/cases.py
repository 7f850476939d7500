"""Case specs, written as on the server: `size: 5120; contention: 10; seed: 9991`."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from popcorn_kit.errors import KitError

Spec: TypeAlias = dict[str, int | str]

# A value is an integer, a word, a decimal number or a bracketed list.
_PAIR = re.compile(
    r"\s*([a-z_]\w*)\s*[:=]\s*"
    r"(?:([+-]?[0-9]{1,19})|([a-z_]\w*|[+-]?[0-9]+\.[0-9]+|[\[(][\w\s,.+-]*[\])]))\s*",
    re.ASCII | re.IGNORECASE,
)
_PART = re.compile(r"(?:[\[(][^\[\]();]*[\])]|[^;,])+")


def format_spec(spec: Spec) -> str:
    return "; ".join(f"{key}: {value}" for key, value in spec.items())


def case_key(spec: Spec) -> str:
    """The spec with its keys sorted, so that equal cases have equal texts."""
    return format_spec(dict(sorted(spec.items())))


def parse_pairs(text: str) -> Iterator[tuple[str, int | str]]:
    """Yield a spec's keys and values. `size=48,seed=1` works too, as it needs no shell quotes."""
    for part in filter(str.strip, _PART.findall(text)):
        pair = _PAIR.fullmatch(part)
        if not pair:
            raise KitError(
                f"Cannot read {part.strip()!r} in the case. Write it like 'size: 5120; seed: 1', "
                "with integers of at most 19 digits."
            )
        key, number, word = pair.groups()
        yield key, word or int(number)


def parse_spec(text: str) -> Spec:
    """Read a spec, in lower case."""
    spec: Spec = {}
    for key, value in parse_pairs(text.lower()):
        if key in spec:
            raise KitError(f"The case gives {key} twice. Keep one.")
        spec[key] = value
    return spec


def with_secret(spec: Spec, secret: int) -> Spec:
    """The case with its seed combined with `secret`, as in the server's secret run."""
    total = int(spec.get("seed", 0)) + secret
    return with_seed_step(spec, total * (total + 1) // 2)


def with_seed_step(spec: Spec, step: int) -> Spec:
    return {**spec, "seed": int(spec["seed"]) + step} if "seed" in spec else spec


def without_seed(spec: Spec) -> Spec:
    return {key: value for key, value in spec.items() if key != "seed"}


def distinct_shapes(specs: Iterable[Spec]) -> list[Spec]:
    """The cases without those that differ from an earlier one only in their seed."""
    firsts: dict[frozenset[tuple[str, int | str]], Spec] = {}
    for spec in specs:
        firsts.setdefault(frozenset(without_seed(spec).items()), spec)
    return list(firsts.values())


def distinct(specs: Iterable[Spec]) -> tuple[Spec, ...]:
    return tuple({frozenset(spec.items()): spec for spec in specs}.values())
