"""Case specs, written as on the server: `size: 5120; contention: 10; seed: 9991`."""

import re
from typing import TypeAlias

from popcorn_kit.errors import KitError

Spec: TypeAlias = dict[str, int | str]

_PAIR = re.compile(r"\s*([a-z]+)\s*[:=]\s*(?:([+-]?[0-9]{1,19})|([a-z]+))\s*", re.ASCII)


def format_spec(spec: Spec) -> str:
    return "; ".join(f"{key}: {value}" for key, value in spec.items())


def parse_spec(text: str) -> Spec:
    """Read a spec. `size=48,seed=1` is accepted too, since it needs no shell quotes."""
    spec: Spec = {}
    for part in filter(str.strip, re.split("[;,]", text.lower())):
        pair = _PAIR.fullmatch(part)
        if not pair:
            raise KitError(
                f"Cannot read {part.strip()!r} in the case. Write it like 'size: 5120; seed: 1', "
                "with integers of at most 19 digits."
            )
        key, number, word = pair.groups()
        if key in spec:
            raise KitError(f"The case gives {key} twice. Keep one.")
        spec[key] = word or int(number)
    return spec


def with_secret(spec: Spec, secret: int) -> Spec:
    """The case as the server's secret run sees it."""
    seed = int(spec["seed"])
    return {**spec, "seed": seed + (seed + secret) * (seed + secret + 1) // 2}


def with_seed_step(spec: Spec, step: int) -> Spec:
    return {**spec, "seed": int(spec["seed"]) + step}
