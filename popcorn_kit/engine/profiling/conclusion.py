"""Sum up a profile in one sentence: what limits the call, and how far it is from the floor."""

import math
from collections import defaultdict
from collections.abc import Sequence

from popcorn_kit.model.profile import Counters, Stage, remainder_us
from popcorn_kit.model.result import Benchmark, Environment

_AT_FLOOR = 1.1  # a time up to this multiple of the floor counts as reaching it
_SIGNIFICANT = 0.25  # the share of time or traffic above which an overhead is named
_BUSY = 0.6  # the share of its peak at which a unit counts as the bottleneck
_COPIES = ("Memcpy", "Memset")
_MAX_EXTRA_KERNELS = 2
_STALLS = {
    "long_scoreboard": "waiting for global memory (keep more loads in flight)",
    "short_scoreboard": "waiting for shared memory or special functions",
    "mio_throttle": "queueing for shared memory (make fewer, wider accesses)",
    "lg_throttle": "queueing for global memory (make fewer, wider accesses)",
    "barrier": "waiting at barriers (even out the warps' work)",
    "membar": "waiting at memory fences",
    "math_pipe_throttle": "queueing for one arithmetic unit",
    "wait": "waiting for their own last result (give each thread independent work)",
    "no_instruction": "waiting for instructions (unroll less)",
    "imc_miss": "waiting for constants and arguments, as short kernels do",
    "drain": "waiting for their stores to land",
}


def conclude(
    benchmark: Benchmark,
    stages: Sequence[Stage],
    counters: Sequence[Counters],
    gpu: Environment,
) -> str:
    time, floor = benchmark.median_us, benchmark.floor
    if floor is None:
        return f"{_bottleneck(benchmark, stages, counters, gpu)}."
    if time <= _AT_FLOOR * floor.us:
        is_tiny = 2 * benchmark.rivals_us.get("empty", 0) > floor.us
        bound = "the cost of a launch" if is_tiny else "memory bandwidth"
        limit = f"The call is limited by {bound}"
    else:
        limit = _bottleneck(benchmark, stages, counters, gpu)
    return (
        f"{limit}; at {time:,.1f} µs it takes {time / floor.us:.2f}× the floor, "
        f"which is {floor.us:,.1f} µs for {floor.name}."
    )


def _bottleneck(
    benchmark: Benchmark, stages: Sequence[Stage], counters: Sequence[Counters], gpu: Environment
) -> str:
    idle = sum(stage.gap_us for stage in stages)
    total = idle + sum(stage.duration_us for stage in stages)
    # The timer's own cost is about that of an empty launch.
    untraced = remainder_us(benchmark, stages) - benchmark.rivals_us.get("empty", 0)
    if stages and untraced > _SIGNIFICANT * benchmark.median_us:
        return (
            f"The call is limited by the host: {untraced:,.1f} µs of it pass outside the GPU's "
            "work (do less in Python)"
        )
    # Every call has a gap before its first kernel. Only a long one is caused by the host.
    usual_gap = min(stages[0].gap_us, benchmark.rivals_us.get("empty", 0)) if stages else 0
    if total and idle - usual_gap > _SIGNIFICANT * total:
        remedy = "fuse them, and never wait for the GPU" if len(stages) > 1 else "do less in Python"
        launches = f"its {len(stages)} launches" if len(stages) > 1 else "its launch"
        return (
            f"The call is limited by the gaps before {launches}, in which the GPU is idle "
            f"{idle / total:.0%} of the time ({remedy})"
        )
    if extra_launches := _extra_launches(benchmark, stages):
        return extra_launches
    busy: dict[str, float] = defaultdict(float)
    for stage in stages:
        busy[stage.name] += stage.duration_us
    longest = max(busy, key=lambda name: busy[name], default="")
    # Nsight Compute drops outer namespaces, and sees neither copies nor the later launches.
    matching = [
        each for each in counters if not longest or f"::{longest}".endswith(f"::{each.name}")
    ]
    if matching:
        kernel = max(matching, key=lambda each: each.duration_us)
        return (
            f"{kernel.name} is limited by {_kernel_bottleneck(kernel, benchmark.bytes_moved, gpu)}"
        )
    if not total:
        return "Nothing shows what limits the call"
    caveat = "" if longest.startswith(_COPIES) else ", and only counters can tell why"
    return (
        f"The call is limited by {longest}, which takes {busy[longest] / total:.0%} of it{caveat}"
    )


def _extra_launches(benchmark: Benchmark, stages: Sequence[Stage]) -> str | None:
    """Describe short extra launches, such as a memset, if they cost half the gap to the floor."""
    if len(stages) < 2 or benchmark.floor is None:
        return None
    *others, main = sorted(stages, key=lambda stage: stage.duration_us)
    cost = sum(each.duration_us for each in others) + sum(each.gap_us for each in stages[1:])
    names = list(dict.fromkeys(each.name for each in others))
    are_extra = (
        len(names) <= _MAX_EXTRA_KERNELS and main.name not in names and cost < main.duration_us
    )
    are_short = others[-1].duration_us < benchmark.rivals_us.get("empty", 0)
    are_costly = 2 * cost >= benchmark.median_us - benchmark.floor.us
    if main.name.startswith(_COPIES) or not (are_extra and are_short and are_costly):
        return None
    return (
        f"The call is limited by its extra launches: {' and '.join(names)}, with the gaps, "
        f"cost {cost:.1f} µs (do that work inside {main.name})"
    )


def _kernel_bottleneck(kernel: Counters, needed_bytes: int, gpu: Environment) -> str:
    """Name what limits one kernel, from its Nsight Compute counters."""
    shares = {
        "DRAM bandwidth": kernel.dram_share,
        "L2 bandwidth": kernel.l2_share,
        "L1 and shared memory": kernel.l1_share,
        "instruction throughput": kernel.compute_share,
    }
    unknown = [name for name, share in shares.items() if math.isnan(share)]
    unit = max(shares, key=lambda name: -1 if name in unknown else shares[name])
    # Blame a small grid only if there is work for more blocks: over 16 KiB for each.
    if 2 * kernel.blocks <= (gpu.multiprocessors or 0) and needed_bytes > kernel.blocks << 14:
        return f"its small grid, which gives work to {kernel.blocks} of {gpu.multiprocessors} SMs"
    if kernel.local_requests * 32 > needed_bytes * _SIGNIFICANT:
        return "local memory (spills, or an array indexed at run time)"
    if kernel.bank_conflicts > _SIGNIFICANT * kernel.shared_passes and kernel.l1_share >= _BUSY:
        wasted = kernel.bank_conflicts / kernel.shared_passes
        return f"bank conflicts, which cause {wasted:.0%} of its passes through shared memory"
    if shares[unit] >= _BUSY:
        excess = kernel.dram_bytes / needed_bytes
        waste = (
            f", moving {excess:.1f}× the bytes that it must" if excess > 1 + _SIGNIFICANT else ""
        )
        return f"{unit} ({shares[unit]:.0%} of the peak{waste})"
    if unknown:
        return f"something that the counters do not show: they lack {' and '.join(unknown)}"
    cause = f"latency: no unit is over {shares[unit]:.0%} busy"
    for reason, share in list(kernel.stalls.items())[:1]:
        activity = _STALLS.get(reason, f"stalled on {reason}")
        cause += f", and its warps spend {share:.0%} of their time {activity}"
    return cause
