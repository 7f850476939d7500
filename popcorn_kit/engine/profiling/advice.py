"""Naming the one source line whose waste stands out, and the usual remedy."""

from collections.abc import Iterator, Sequence

from popcorn_kit.model.lines import Line

_MIN_WASTE_SHARE = 0.2  # of the whole call's weight
_NARROW_BYTES = 64  # for a warp's request: two bytes a lane


def advise(lines: Sequence[Line]) -> str:
    """A sentence of advice on the most wasteful line, or "" if no line wastes much."""
    total = sum(line.counts.weight for line in lines)
    wastes = [(*waste, line) for line in lines for waste in _wastes(line)]
    if not wastes:
        return ""
    weight, text, line = max(wastes, key=lambda each: each[0])
    return f"{line.file}:{line.line} {text}." if weight >= _MIN_WASTE_SHARE * total else ""


def _wastes(line: Line) -> Iterator[tuple[float, str]]:
    counts = line.counts
    if counts.bank_conflicts and 2 * counts.bank_conflicts >= counts.shared_requests:
        each = counts.bank_conflicts / counts.shared_requests
        yield (
            counts.bank_conflicts,
            f"has {counts.bank_conflicts:,} bank conflicts, {each:.1f} for each access of shared "
            "memory: pad the tile's rows by one element or swizzle its index, or where data choose "
            "the index, give each lane a column of its own",
        )
    if counts.global_requests and counts.sectors >= 2 * counts.needed_sectors:
        needed = counts.needed_sectors / counts.global_requests
        yield (
            counts.sectors - counts.needed_sectors,
            f"touches {counts.sectors_per_request:.1f} sectors a request where {needed:.1f} would "
            "do: let neighbouring threads access neighbouring addresses, through shared memory or "
            "with wider accesses if need be",
        )
    elif counts.global_requests and counts.global_bytes <= _NARROW_BYTES * counts.global_requests:
        is_full = counts.threads >= 24 * counts.instructions
        yield (
            2 * counts.global_requests * is_full,
            f"moves only {counts.global_bytes / counts.global_requests:.0f} bytes a request: widen "
            "its accesses to 16 bytes a thread",
        )
    if counts.atomic_conflicts:
        yield (
            2 * counts.atomic_conflicts,
            f"makes lanes take {counts.atomic_conflicts:,} extra turns at the same address: "
            "combine their values within the warp first, or give them counters of their own",
        )
    if counts.local_bytes:
        yield (
            counts.local_bytes / 32,
            f"moves {counts.local_bytes:,} bytes of local memory: unroll the loop, so that its "
            "array has constant indices and stays in registers",
        )
