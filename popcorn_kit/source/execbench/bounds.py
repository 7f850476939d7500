"""The baseline and the speed-of-light bound of each workload, which a SOL score needs."""

from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.model.execbench import Definition
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import parsed, read_text, validated


@dataclass(frozen=True)
class Bounds:
    gpus: tuple[str, ...] = ()  # those for which the times hold
    times_us: tuple[tuple[float, float], ...] = ()  # each workload's baseline and bound
    why_none: str = ""


def read_bounds(path: Path, definition: Definition) -> Bounds:
    if not path.exists():
        return Bounds(why_none=f"it needs a baseline and a bound, and there is no {path.name}")
    content = parsed(read_text(path), path)
    if isinstance(content, dict):
        content = content.get("data", content)  # as the site wraps its answers
    given = validated(schema.Bounds, content, path)
    if given.sol_is_dummy:
        return Bounds(why_none=f"{path.name} says that its bounds are placeholders")
    unused, times_us = list(given.workloads), []
    for number, workload in enumerate(definition.workloads, 1):
        # An entry may list the constant axes too. Workloads with the same axes keep their order.
        sizes = definition.sizes(workload.axes)
        alike = (e for e in unused if workload.axes.items() <= e.axes.items() <= sizes.items())
        entry = next(alike, None)
        if not (entry and entry.baseline_latency_ms and entry.sol_ms is not None):
            return Bounds(why_none=f"{path.name} has no baseline and bound for workload {number}")
        unused.remove(entry)
        times_us.append((entry.baseline_latency_ms * 1e3, entry.sol_ms * 1e3))
    return Bounds(tuple(given.gpu_types), tuple(times_us))
