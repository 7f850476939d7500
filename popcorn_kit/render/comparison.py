"""A comparison in the terminal."""

from statistics import geometric_mean

from rich.console import Console

from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.comparison import Comparison, Speedup
from popcorn_kit.model.speedup import CONFIDENCE
from popcorn_kit.model.stats import interquartile_mean
from popcorn_kit.render.counts import show_counts
from popcorn_kit.render.results import (
    show_coverage,
    show_finding,
    show_findings,
    show_heading,
    show_verdict,
)
from popcorn_kit.render.text import micros, say, table
from popcorn_kit.render.timings import show_clock

_COLOURS = {"faster": "green", "slower": "red", "no-difference": "yellow"}


def show_comparison(console: Console, comparison: Comparison) -> None:
    for letter, result in zip("AB", comparison.results, strict=True):
        show_heading(console, result, f"{letter}  ")
        show_findings(console, result)
        if result.verdict != "pass":
            show_coverage(console, result)
            show_verdict(console, result)
    if comparison.cases:
        has_kernels = any(case.kernel_us for case in comparison.cases)
        rows = [
            [
                format_spec(case.spec) + ("" if case.scored else " (not scored)"),
                *(
                    micros(geometric_mean(map(interquartile_mean, side)))
                    for side in (case.a_us, case.b_us)
                ),
                *(map(micros, case.kernel_us) if case.kernel_us else "--" * has_kernels),
                f"{case.speedup.value:.4f}",
            ]
            for case in comparison.cases
        ]
        console.print()
        kernels = ["A's kernel", "B's kernel"] * has_kernels
        table(console, [["case", "A µs", "B µs", *kernels, "speedup"], *rows])
        rounds = comparison.cases[0].a_us
        samples = sum(map(len, rounds))
        note = f"Typical times, from {samples:,} samples of each file in {len(rounds)} processes."
        environment = comparison.results[0].environment
        if not environment or environment.device == "cpu":
            note += " CPU times say nothing about the leaderboard."
        say(console, (note, "dim"), indent=2)
        show_clock(console, comparison.results[0])
    if comparison.counts:
        show_counts(console, comparison.counts)
    for finding in comparison.findings:
        show_finding(console, finding)
    if speedup := comparison.speedup:
        verdict = speedup.verdict, f"bold {_COLOURS[speedup.verdict]}"
        say(console, verdict, f": {_speedup_sentence(speedup)}")
    elif comparison.counts:
        say(console, ("No winner.", "bold yellow"), " These are counts, not times.")
    else:
        say(console, ("Nothing was compared.", "bold red"), " Both files must pass and be timed.")


def _speedup_sentence(speedup: Speedup) -> str:
    low, high = speedup.interval
    interval = f"{CONFIDENCE:.0%} interval {low:.4f} to {high:.4f}"
    figures = f"B is {speedup.value:.4f}× as fast as A ({interval})."
    if speedup.verdict != "no-difference":
        return figures
    return (
        f"{figures} The smallest change that this run could detect is {speedup.detectable:.2%}; "
        "more --rounds can detect a smaller one."
    )
