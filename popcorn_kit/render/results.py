"""A check's result in the terminal."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.execbench import SITE
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import BuildStep, Launch, Result
from popcorn_kit.render.coverage import coverage_line
from popcorn_kit.render.differences import show_difference
from popcorn_kit.render.margins import show_margins
from popcorn_kit.render.text import block, counted, one_line, percent, say, table
from popcorn_kit.render.timings import show_benchmarks, show_score

_MAX_NAME = 60
_COLOURS = {
    "pass": "green",
    "fail": "red",
    **dict.fromkeys(("partial", "not-run", "warn"), "yellow"),
}
_LABELS = {"fail": "error", "not-run": "not run", "warn": "warning"}
# What to do when a file was not packed or submitted, by its verdict.
REMEDIES = {
    "fail": "Fix the errors above first.",
    "not-run": "Use a newer Python. If the file reads no other, --no-check also takes it as it is.",
}
_MAX_OUTPUT_LINES = 30
_MAX_FINDINGS_PER_CODE = 10
_MAX_KERNELS = 5


def _left_out(result: Result) -> str:
    """A remark on skipped cases, for an old run that was recorded without its coverage."""
    skipped = f"; {result.cases_skipped} too big to run here" if result.cases_skipped else ""
    only = "; only those that --case names" if result.selection else ""
    return "" if result.coverage else skipped + only


def show_result(console: Console, result: Result, all_cases: bool = False) -> None:
    show_heading(console, result)
    show_findings(console, result)
    show_resources(console, result)
    _show_builds(console, result)
    if result.cases_run and result.verdict != "fail":
        show_margins(console, result)
        margin = result.tolerance_used
        closeness = f", using at most {percent(margin)} of the tolerance" if margin else ""
        say(
            console,
            ("cases    ", "bold"),
            f"{result.cases_run} right{closeness}{_left_out(result)}",
            indent=2,
        )
    show_coverage(console, result)
    if result.launches:
        say(console, ("kernels  ", "bold"), _kernel_names(result.launches), indent=2)
    if all_cases:
        show_benchmarks(console, result)
    show_score(console, result)
    show_verdict(console, result)


def show_coverage(console: Console, result: Result) -> None:
    """Print the coverage, unless the check failed or a finding explains why no case ran."""
    is_explained = not result.cases_run and any(f.effect != "warn" for f in result.findings)
    if result.coverage and result.verdict != "fail" and not is_explained:
        say(console, ("coverage ", "bold"), coverage_line(result.coverage), indent=2)


def _kernel_names(launches: Sequence[Launch]) -> str:
    """Name the slowest kernels only: a library call can launch dozens, with very long names."""
    longest = sorted(launches, key=lambda each: -each.total_us)[:_MAX_KERNELS]
    names = [f"{e.name} ×{e.count}" if e.count > 1 else e.name for e in launches if e in longest]
    rest = len(launches) - len(names)
    more = f", and {rest} that took less time; --json lists all" if rest > 0 else ""
    return ", ".join(names) + more


def _fitting_name(kernel: str) -> str:
    """The name with its template arguments, unless they are as long as a library's."""
    name = kernel.partition("(")[0]
    return name if 0 < len(name) <= _MAX_NAME else short_name(kernel).rpartition("::")[2]


def show_resources(console: Console, result: Result) -> None:
    rows = [
        (
            f"{_fitting_name(each.name)} ({each.target})",
            str(each.registers),
            *(f"{n:,} B" for n in (each.spill_bytes, each.stack_bytes, each.shared_bytes)),
        )
        for each in result.resources
    ]
    if rows:
        table(console, [("kernel", "registers", "spills", "stack", "static shared memory"), *rows])


def _show_builds(console: Console, result: Result) -> None:
    def describe(step: BuildStep) -> str:
        shortcuts = [name.replace("-", " ") for name in step.shortcuts if name != "side-by-side"]
        note = f" ({', '.join(shortcuts)})" if shortcuts else ""
        return f"{step.source} {step.seconds:.1f} s{note}"

    builds = [describe(step) for step in result.builds if not step.cached]
    if result.cold_import_s is not None:
        builds = [f"as on the server: {result.cold_import_s:.1f} s to import from cold"]
    if builds:
        say(console, ("build    ", "bold"), ", ".join(builds), indent=2)


def show_verdict(console: Console, result: Result) -> None:
    verdict, official = result.verdict, result.official
    say(
        console,
        ("verdict  ", "bold"),
        (verdict, f"bold {_COLOURS[verdict]}"),
        f" (official: {official})",
        indent=2,
    )


def show_heading(console: Console, result: Result, label: str = "") -> None:
    problem = result.board or f"{result.problem} ({SITE if result.sol else 'has no leaderboard'})"
    where = f" on {result.environment.name}" if result.environment else ""
    if result.environment and result.environment.emulated:
        where += f", emulating the {result.environment.emulated_gpu}"
    if result.target:
        where += f", through {one_line(result.target)}"
    say(console, (label + one_line(result.file), "bold"), f"  {problem}{where}")


def show_findings(console: Console, result: Result, with_maps: bool = False) -> None:
    """Print the findings, then the submission's own output."""
    seen: Counter[str] = Counter()
    for finding in result.findings:
        seen[finding.code] += 1
        if seen[finding.code] <= _MAX_FINDINGS_PER_CODE:
            show_finding(console, finding, with_maps)
    for code, count in seen.items():
        if count > _MAX_FINDINGS_PER_CODE:
            hidden = count - _MAX_FINDINGS_PER_CODE
            say(console, f"{hidden} more of {code}; --json lists all.", indent=2)
    if result.output.strip():
        say(console, ("printed", "bold"), indent=2)
        block(console, _condensed(result.output), indent=4)


def show_summary(console: Console, results: Sequence[Result], official_only: bool) -> None:
    verdicts = [result.gate(official_only) for result in results]
    counts = Counter(verdicts)
    partial = f"{counts['partial']} partial, " if counts["partial"] else ""
    tally = f"{counts['pass']} pass, {partial}{counts['fail']} fail, {counts['not-run']} not run"
    say(console, (f"{counted(len(results), 'file')}: {tally}", "bold"))
    for result, verdict in zip(results, verdicts, strict=True):
        if verdict != "pass":
            effect = "fail" if verdict == "fail" else "not-run"
            codes = dict.fromkeys(f.code for f in result.findings if f.effect == effect)
            why = ", ".join(codes) or "not every case ran whole"
            label = f"{verdict:8}", _COLOURS[verdict]
            say(console, label, f" {one_line(result.file)} ({why})", indent=2)


def show_finding(console: Console, finding: Finding, with_map: bool = False) -> None:
    label = f"{_LABELS[finding.effect]} [{finding.code}]", f"bold {_COLOURS[finding.effect]}"
    place = one_line(f"{finding.file}:{finding.line}: ") if finding.line else ""
    say(console, label, f" {place}{finding.message}", indent=2)
    if finding.case:
        trigger = f"  ({finding.trigger})" if finding.trigger else ""
        say(console, f"case: {format_spec(finding.case)}{trigger}", indent=4)
    if finding.detail:
        block(console, finding.detail, indent=4)
    if finding.difference:
        show_difference(console, finding.difference, with_map)
    if finding.case and finding.effect == "fail":
        say(console, "replay: ", (one_line(finding.replay or ""), "cyan"), indent=4)


def _condensed(output: str) -> str:
    """Merge repeated lines and cut the middle: a print in a kernel runs hundreds of times."""
    runs = [(line, len(list(same))) for line, same in groupby(output.strip("\n").split("\n"))]
    lines = [line[:400] + (f"  [×{count}]" if count > 1 else "") for line, count in runs]
    half = _MAX_OUTPUT_LINES // 2
    if len(lines) > _MAX_OUTPUT_LINES:
        lines[half:-half] = ["[more lines left out]"]
    return "\n".join(lines)
