"""A profile in the terminal."""

import math
from collections.abc import Sequence

from rich.console import Console

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.lines import CountedLines, Line
from popcorn_kit.model.profile import Counters, Profile, Stage
from popcorn_kit.model.result import KernelResources
from popcorn_kit.render.results import show_findings, show_heading, show_resources
from popcorn_kit.render.text import counted, micros, say, table
from popcorn_kit.render.timings import show_clock

_MAX_STAGES, _MAX_KERNELS, _NAME_WIDTH = 30, 3, 60
_MAX_LINES = 12
LINE_HEADINGS = (
    *("instructions", "bytes", "sectors/request", "bank conflicts"),
    *("atomic conflicts", "divergent", "spills"),
)
_CLOSE_SHARE = 0.05


def show_profile(console: Console, profile: Profile) -> None:
    result = profile.result
    show_heading(console, result)
    show_findings(console, result)
    for benchmark in result.benchmarks:
        figures = f"{micros(benchmark.median_us)} µs, {benchmark.gb_per_s:,.0f} GB/s"
        say(console, ("median   ", "bold"), f"{figures}  {format_spec(benchmark.spec)}", indent=2)
    show_clock(console, result)
    if profile.stages:
        console.print()
        table(console, stage_rows(profile.stages))
        say(console, remainder_sentence(profile), indent=2)
    longest = sorted(profile.counters, key=lambda kernel: -kernel.duration_us)
    for kernel in longest[:_MAX_KERNELS]:
        console.print()
        say(console, (kernel.name, "bold"), indent=2)
        for label, text in counter_facts(kernel, result.resources).items():
            say(console, (f"{label:16}", "bold"), text, indent=4)
    if len(longest) > _MAX_KERNELS:
        say(console, (f"The ncu report has {len(longest) - _MAX_KERNELS} more.", "dim"), indent=2)
    if result.resources and not profile.counters:
        console.print()
        show_resources(console, result)
    if profile.counted:
        console.print()
        table(
            console, line_rows(profile.counted.lines[:_MAX_LINES]), left=(0, len(LINE_HEADINGS) + 1)
        )
        say(console, (counted_sentence(profile.counted), "dim"), indent=2)
    if not (profile.conclusion or profile.counted):
        say(console, ("Nothing was profiled.", "bold red"))
        return
    console.print()
    for kind, file in profile.files.items():
        viewer = "Perfetto or chrome://tracing" if kind == "trace" else "ncu-ui"
        say(console, (f"{kind:9}", "bold"), file, (f"  for {viewer}", "dim"), indent=2)
    if profile.conclusion:
        say(console, (profile.conclusion, "bold"))


def line_cells(line: Line) -> list[str]:
    """A line's figures, under LINE_HEADINGS. Those that do not apply are blank."""
    counts = line.counts
    moved = counts.global_bytes + counts.shared_bytes + counts.local_bytes
    sectors = counts.sectors_per_request
    events = counts.atomic_conflicts, counts.divergent_branches, line.spills
    return [
        *(f"{counts.instructions:,}", f"{moved:,}" if moved else ""),
        f"{sectors:.1f}" if sectors else "",
        f"{counts.bank_conflicts:,}" if counts.shared_requests else "",
        *(f"{each:,}" if each else "" for each in events),
    ]


def line_rows(lines: Sequence[Line]) -> list[list[str]]:
    rows = (
        [f"{each.file}:{each.line}", *line_cells(each), each.text[:_NAME_WIDTH]] for each in lines
    )
    return [["line", *LINE_HEADINGS, "source"], *rows]


def counted_sentence(lines: CountedLines) -> str:
    sampled = f", scaled up from a sample of {lines.blocks_run:,} of {lines.blocks:,} blocks"
    return (
        f"Counts from the emulator for the {lines.gpu}, on {format_spec(lines.case)}"
        f"{sampled if lines.blocks_run < lines.blocks else ''}. They are counts, not times."
    )


def remainder_sentence(profile: Profile) -> str:
    """Compare the traced parts with the median, and explain the difference."""
    median, remainder = profile.result.benchmarks[0].median_us, profile.remainder_us or 0
    parts = f"These parts add up to {micros(median - remainder)} µs"
    if abs(remainder) <= _CLOSE_SHARE * median:
        return f"{parts}, as the median does to within {_CLOSE_SHARE:.0%}."
    if remainder > 0:
        return (
            f"{parts}. The median's other {micros(remainder)} µs pass outside the GPU's work: the "
            "timer's own cost, and any time that the board's clock waits for the host."
        )
    return (
        f"{parts}, {micros(-remainder)} µs more than the median. The trace is of one call with a "
        "cold L2, and the board's clock may overlap calls or leave L2 warm."
    )


def stage_rows(stages: Sequence[Stage]) -> list[list[str]]:
    """Return the table of a call's launches and the gaps between them, heading first."""

    def row(name: str, part: Sequence[Stage]) -> list[str]:
        gap, busy = sum(each.gap_us for each in part), sum(each.duration_us for each in part)
        return [name[:_NAME_WIDTH], micros(gap), micros(busy)]

    rows = [row(stage.name, [stage]) for stage in stages[:_MAX_STAGES]]
    if rest := stages[_MAX_STAGES:]:
        rows.append(row(f"{len(rest)} more", rest))
    if len(stages) > 1:
        rows.append(row("in all", stages))
    return [["launch", "gap before, µs", "time, µs"], *rows]


def counter_facts(kernel: Counters, resources: Sequence[KernelResources]) -> dict[str, str]:
    """Return one kernel's Nsight Compute counters as text, by label."""
    rate = kernel.dram_bytes / kernel.duration_us / 1e3 if kernel.duration_us else math.nan
    # Instances of a template share a short name, so match the register count too.
    spills = {
        each.spill_bytes
        for each in resources
        if short_name(each.name).endswith(kernel.name) and each.registers == kernel.registers
    }
    spilled = f"{spills.pop():,} B a thread; " if len(spills) == 1 else ""
    passes, dram_share = kernel.shared_passes, _known(kernel.dram_share)
    return {
        "bandwidth": f"{_known(rate, ',.0f')} GB/s of DRAM, {dram_share} of the peak",
        "other units": (
            f"L2 {_known(kernel.l2_share)}, L1 and shared memory {_known(kernel.l1_share)}, "
            f"instructions {_known(kernel.compute_share)}"
        ),
        "occupancy": (
            f"{_known(kernel.occupancy)}, of the {_known(kernel.possible_occupancy)} set by "
            f"{kernel.occupancy_limiter}; {counted(kernel.blocks, 'block')} of {kernel.threads}"
        ),
        "registers": str(kernel.registers),
        "spills": f"{spilled}{kernel.local_requests:,} requests to local memory",
        "bank conflicts": (
            f"{kernel.bank_conflicts:,} of {passes:,} passes" if passes else "no shared memory used"
        ),
        "stalls": ", ".join(f"{name} {share:.0%}" for name, share in kernel.stalls.items()),
    }


def _known(value: float, form: str = ".0%") -> str:
    return "unknown" if math.isnan(value) else format(value, form)
