"""Parse Nsight Compute's raw CSV table."""

import csv
import math
import re
from collections.abc import Mapping

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.model.profile import Counters

LOCAL_METRICS = tuple(f"l1tex__t_requests_pipe_lsu_mem_local_op_{op}.sum" for op in ("ld", "st"))
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_LIMITERS = {
    "warps": "the SM's warps",
    "registers": "registers",
    "shared_mem": "shared memory",
    "blocks": "the SM's block limit",
}
_TOP_STALLS = 3


def parse_counters(table: str) -> tuple[Counters, ...]:
    """Parse `ncu --page raw --csv --print-units base`: metric names, units, then launches."""
    rows = csv.DictReader(line for line in table.splitlines() if line.startswith('"'))
    return tuple(_counters(row) for row in rows if row.get("Kernel Name"))


def _counters(row: Mapping[str, str]) -> Counters:
    def measured(metric: str) -> float:
        """Return the metric's value, or NaN if this GPU does not have it or gave none."""
        digits = re.match(r"\d+(?:\.\d+)?", (row.get(metric) or "").replace(",", ""))
        return float(digits[0]) if digits else math.nan

    def number(metric: str) -> float:
        """Return a count. Nsight Compute omits it if the kernel has nothing to count."""
        return 0 if math.isnan(value := measured(metric)) else value

    def share(unit: str) -> float:
        return measured(f"{unit}.avg.pct_of_peak_sustained_elapsed") / 100

    stalls = {found[1]: number(name) for name in row if name and (found := _STALL.fullmatch(name))}
    total = sum(stalls.values())
    stalls.pop("selected", None)  # the cycles in which the warp did issue
    largest = sorted(filter(stalls.get, stalls), key=lambda name: -stalls[name])[:_TOP_STALLS]
    passes = number("memory_l1_wavefronts_shared")
    return Counters(
        name=short_name(row["Kernel Name"]),
        duration_us=number("gpu__time_duration.sum") / 1e3,
        dram_bytes=measured("dram__bytes_read.sum") + measured("dram__bytes_write.sum"),
        dram_share=share("gpu__dram_throughput"),
        l2_share=share("lts__throughput"),
        l1_share=share("l1tex__throughput"),
        compute_share=share("sm__throughput"),
        occupancy=measured("sm__warps_active.avg.pct_of_peak_sustained_active") / 100,
        possible_occupancy=measured("sm__maximum_warps_per_active_cycle_pct") / 100,
        occupancy_limiter=_LIMITERS[
            min(_LIMITERS, key=lambda k: number(f"launch__occupancy_limit_{k}"))
        ],
        blocks=int(number("launch__grid_size")),
        threads=int(number("launch__block_size")),
        registers=int(number("launch__registers_per_thread")),
        local_requests=int(sum(map(number, LOCAL_METRICS))),
        bank_conflicts=int(max(0, passes - number("memory_l1_wavefronts_shared_ideal"))),
        shared_passes=int(passes),
        stalls={name: stalls[name] / total for name in largest},
    )
