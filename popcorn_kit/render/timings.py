"""Scores and benchmark tables in the terminal."""

from rich.console import Console

from popcorn_kit.records import Benchmark, Result
from popcorn_kit.render.text import micros, say, table
from popcorn_kit.specs import format_spec
from popcorn_kit.stats import spread

_RIVALS = {
    "eager": "eager",
    "compile": "compile",
    "empty": "launch",
    "read": "read",
    "copy": "copy",
}


def show_score(console: Console, result: Result) -> None:
    timed = [each for each in result.benchmarks if each.scored] or result.benchmarks[-1:]
    on_cpu = result.environment is not None and result.environment.device == "cpu"
    if len(timed) > 1 and result.score_us is not None:
        figure = f"{micros(result.score_us)} µs over {len(timed)} cases"
        say(console, ("CPU time " if on_cpu else "score    ", "bold"), figure, indent=2)
    for benchmark in timed:
        is_score = result.score_us is not None and len(timed) == 1
        label = "CPU time " if on_cpu else "score    " if is_score else "time     "
        which = "the scored case" if benchmark.scored else "not the scored case"
        mean = f"{micros(benchmark.mean_us)} µs", "bold"
        say(console, (label, "bold"), mean, f"  {which}: {format_spec(benchmark.spec)}", indent=2)
        low, high = map(micros, spread(benchmark.samples_us))
        figures = (
            f"mean of {len(benchmark.samples_us)}; median {micros(benchmark.median_us)}, "
            f"p10–p90 {low}–{high}"
        )
        if speedup := benchmark.speedup_over("eager"):
            figures += f"; {speedup:.2f}× PyTorch ({micros(benchmark.rivals_us['eager'])} µs)"
        say(console, figures, indent=11)
    if timed and on_cpu:
        say(console, ("CPU times say nothing about the leaderboard.", "dim"), indent=11)


def show_benchmarks(console: Console, result: Result) -> None:
    benchmarks = result.benchmarks
    if not benchmarks:
        return
    keys = [key for key in benchmarks[0].spec if key != "seed"]
    varying = [key for key in keys if len({each.spec[key] for each in benchmarks}) > 1] or keys[:1]
    rivals = [name for name in _RIVALS if any(name in each.rivals_us for each in benchmarks)]

    def row(each: Benchmark) -> list[str]:
        case = "/".join(str(each.spec[key]) for key in varying) + (" *" if each.scored else "")
        others = [micros(each.rivals_us[n]) if n in each.rivals_us else "-" for n in rivals]
        return [
            case,
            micros(each.mean_us),
            micros(each.median_us),
            f"{each.gb_per_s:,.0f}",
            *others,
        ]

    heading = ["/".join(varying), "mean", "median", "GB/s", *(_RIVALS[name] for name in rivals)]
    table(console, [heading, *map(row, benchmarks)])
    unit = "CPU µs" if result.environment and result.environment.device == "cpu" else "µs"
    floors = " Floors: an empty launch, a plain read or copy." if "read" in rivals else ""
    note = f"{unit}; * is scored. Baselines are medians: PyTorch eager and compiled.{floors}"
    say(console, (note, "dim"), indent=2)
