"""Scores and benchmark tables in the terminal."""

from collections.abc import Iterator

from rich.console import Console

from popcorn_kit.model.cases import format_spec, without_seed
from popcorn_kit.model.result import Benchmark, Result, SolScore
from popcorn_kit.model.stats import RUN_TO_RUN_NOISE, spread
from popcorn_kit.render.text import age_text, micros, say, table

_BASELINE_HEADINGS = {
    "eager": "eager",
    "compile": "compile",
    "empty": "launch",
    "read": "read",
    "copy": "copy",
}


def show_score(console: Console, result: Result) -> None:
    timed = [each for each in result.benchmarks if each.scored or result.selection]
    timed = timed or list(result.benchmarks[-1:])
    on_cpu = result.environment is not None and result.environment.device == "cpu"
    if len(timed) > 1 and result.score_us is not None:
        scored = sum(each.scored for each in timed)
        figure = f"{micros(result.score_us)} µs" + f" over {scored} cases" * (scored > 1)
        if result.kernel_us and result.host_us:
            figure += (
                f"; kernels {micros(result.kernel_us)} µs, the host added {micros(result.host_us)}"
            )
        say(console, ("CPU time " if on_cpu else "score    ", "bold"), figure, indent=2)
    for benchmark in timed:
        if on_cpu:
            label = "CPU time "
        elif result.score_us is not None and len(timed) == 1:
            label = "score    "
        else:
            label = "time     "
        if len(timed) > 1:
            which = "a scored case" if benchmark.scored else "not a scored case"
        else:
            which = "the scored case" if benchmark.scored else "not the scored case"
            which = "a scored case" if benchmark.scored and result.score_us is None else which
        mean = f"{micros(benchmark.mean_us)} µs", "bold"
        say(console, (label, "bold"), mean, f"  {which}: {format_spec(benchmark.spec)}", indent=2)
        for line in _statistics_lines(benchmark):
            say(console, line, indent=11)
        if (sentence := host_sentence(benchmark)) and (len(timed) == 1 or _is_delayed(benchmark)):
            say(console, (sentence, "yellow" if _is_delayed(benchmark) else ""), indent=11)
    show_clock(console, result, indent=11)
    if result.sol and result.score_us is not None and not on_cpu:
        say(console, ("SOL      ", "bold"), sol_text(result.sol), indent=2)
    if timed and on_cpu:
        say(console, ("CPU times say nothing about the leaderboard.", "dim"), indent=11)


def sol_text(sol: SolScore) -> str:
    if sol.score is None:
        return f"no score: {sol.why_none}"
    span = f"{min(sol.cases):.3f} to {max(sol.cases):.3f}"
    return f"{sol.score:.3f}, the mean over the workloads ({span})"


def _statistics_lines(benchmark: Benchmark) -> Iterator[str]:
    opening = f"mean of {len(benchmark.samples_us)}; "
    if (reported := benchmark.reported) and reported.is_median:
        opening = f"of {reported.runs} calls: "
    elif reported:
        opening = ""
        extremes = {"best": reported.best_us, "worst": reported.worst_us}
        details = "".join(f", {name} {micros(us)}" for name, us in extremes.items() if us)
        count = f" of {reported.runs}" if reported.runs else ""
        yield f"the evaluator's mean{count}{details}"
    if benchmark.samples_us:
        low, high = map(micros, spread(benchmark.samples_us))
        figures = f"{opening}median {micros(benchmark.median_us)}, p10–p90 {low}–{high}"
        if speedup := benchmark.speedup_over("eager"):
            age = benchmark.eager_age_s
            when = "" if age is None else f", timed {age_text(age)} earlier"
            figures += f"; {speedup:.2f}× PyTorch ({micros(benchmark.rivals_us['eager'])} µs{when})"
        yield figures


def host_sentence(benchmark: Benchmark) -> str | None:
    """The kernel's own time, and how much the host added to it."""
    own, waits = benchmark.own, benchmark.waits_us
    if not (own and waits):
        return None
    kernel = f"kernel {micros(own.kernel_us)} µs"
    if own.exposed_us > RUN_TO_RUN_NOISE * own.kernel_us:
        kernel += ", with any Python after the call waits for the GPU"
    if not benchmark.host_us:
        return f"{kernel}; the host added nothing"
    waited = f"{sum(map(bool, waits))} of {len(waits)} samples"
    added = f"{kernel}; the host added {micros(benchmark.host_us)}: the GPU waited in {waited}"
    if own.wait_us and _is_delayed(benchmark):
        return f"{added}, and a call takes the host {micros(own.call_us)} µs"
    return added


def _is_delayed(benchmark: Benchmark) -> bool:
    return (benchmark.host_us or 0) > RUN_TO_RUN_NOISE * benchmark.mean_us


def clock_sentence(result: Result) -> str | None:
    """A sentence to show beside the times, if the kit could not use the board's clock."""
    if result.clock_note is None:
        return None
    has_score = any(each.reported for each in result.benchmarks)
    what = "Only the evaluator's means are" if has_score else "These times are not"
    return f"{what} by the board's clock: the kit used its own timer, since {result.clock_note}."


def show_clock(console: Console, result: Result, indent: int = 2) -> None:
    if sentence := clock_sentence(result):
        say(console, (sentence, "yellow"), indent=indent)


def show_benchmarks(console: Console, result: Result) -> None:
    benchmarks = result.benchmarks
    if not benchmarks:
        return
    keys = list(dict.fromkeys(key for each in benchmarks for key in without_seed(each.spec)))
    varying = [key for key in keys if len({each.spec.get(key) for each in benchmarks}) > 1]
    varying = varying or keys[:1] or list(benchmarks[0].spec)
    baselines = [
        name for name in _BASELINE_HEADINGS if any(name in each.rivals_us for each in benchmarks)
    ]

    has_kernel_times = any(each.own for each in benchmarks)

    def row(each: Benchmark) -> list[str]:
        case = "/".join(str(each.spec.get(key, "-")) for key in varying)
        if each.scored:
            case += " *"
        others = [micros(each.rivals_us[n]) if n in each.rivals_us else "-" for n in baselines]
        sampled = (
            [micros(each.median_us), f"{each.gb_per_s:,.0f}"] if each.samples_us else ["-", "-"]
        )
        kernel = [micros(each.kernel_us) if each.kernel_us else "-"] if has_kernel_times else []
        return [case, *[micros(each.mean_us)] * (not is_median), *kernel, *sampled, *others]

    is_median = any(each.reported and each.reported.is_median for each in benchmarks)
    heading = ["/".join(varying), *["mean"] * (not is_median)]
    heading += [*["kernel"] * has_kernel_times, "median", "GB/s"]
    heading += [_BASELINE_HEADINGS[name] for name in baselines]
    table(console, [heading, *map(row, benchmarks)])
    unit = "CPU µs" if result.environment and result.environment.device == "cpu" else "µs"
    floors = " Floors: an empty launch, a plain read or copy." if "read" in baselines else ""
    note = f"{unit}; * is scored. Baselines are PyTorch's medians.{floors}"
    if floors and any(each.reported for each in benchmarks) and not result.sol:
        note += " Only the floors use the kit's timer: one call, with a cold L2."
    say(console, (note, "dim"), indent=2)
