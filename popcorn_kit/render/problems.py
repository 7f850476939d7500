"""Problems in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from popcorn_kit.describe import Description
from popcorn_kit.model.execbench import SITE, WORKLOAD_KEY, Definition, Operand
from popcorn_kit.model.protocol import Contract
from popcorn_kit.render.text import block, counted, one_line, say, table
from popcorn_kit.source.problem import Problem

_MAX_NAME = 30
_RANKINGS = {
    "last": "the mean time of the last benchmark case",
    "mean": "the mean over the benchmark cases",
    "geom": "the geometric mean over the benchmark cases",
}


def show_problems(console: Console, problems: Sequence[Problem]) -> None:
    """List the problems. Only those with a contract get a description: the rest can be hundreds."""
    width = min(max(len(problem.name) for problem in problems), _MAX_NAME)
    for problem in problems:
        say(console, (one_line(problem.name).ljust(width) + "  ", "bold"), _board(problem))
        if problem.has_contract:
            say(console, problem.description.partition("\n")[0], indent=width + 2)
    say(console, ("`pk problems NAME` shows the inputs, cases and tolerance.", "dim"))


def show_description(console: Console, description: Description) -> None:
    problem = description.problem
    shapes = description.first_test
    say(console, (problem.name, "bold"), f"  {_board(problem)}")
    block(console, problem.description, indent=2, style="")
    if problem.execbench:
        _show_definition(console, problem, problem.execbench.definition)
        return
    facts = {"inputs": f"not shown. {description.obstacle}"}
    if not description.obstacle:
        inputs = ", ".join(shapes.inputs)
        facts = {
            "input": f"({inputs}) in test 1" if len(shapes.inputs) > 1 else f"{inputs} in test 1",
            "result": ", ".join(shapes.outputs),
            "legal": description.contract.legal,
            "tolerance": _tolerance(shapes.tolerance, description.contract),
        }
    if problem.tolerance_note:
        facts["note"] = problem.tolerance_note
    reported_by = f", as its {problem.evaluator.main} reports it" if problem.evaluator else ""
    facts["score"] = _RANKINGS[problem.ranking_by] + reported_by
    console.print()
    for name, text in facts.items():
        say(console, (f"{name:11}", "bold"), text, indent=2)
    names = [f"test {n}" for n in range(1, len(problem.tests) + 1)]
    names += [
        f"benchmark {n}{' (scored)' if spec in problem.scored else ''}"
        for n, spec in enumerate(problem.benchmarks, 1)
    ]
    specs = (*problem.tests, *problem.benchmarks)
    rows = [["case", *problem.keys]]
    for name, spec in zip(names, specs, strict=True):
        rows.append([name, *(str(spec.get(key, "-")) for key in problem.keys)])
    sizes = ["bytes moved", *(f"{case.bytes_moved:,}" for case in description.cases)]
    if description.cases:
        rows = [[*row, size] for row, size in zip(rows, sizes, strict=True)]
    console.print()
    table(console, rows)
    if problem.evaluator and any("False" in spec.values() for spec in specs):
        say(console, "False is passed as a string, which Python treats as true.", indent=2)


def _show_definition(console: Console, problem: Problem, definition: Definition) -> None:
    def listed(operands: Sequence[Operand]) -> str:
        return ", ".join(
            f"{each.name}: {each.dtype}"
            + ("" if each.axes is None else f"[{', '.join(each.axes)}]")
            for each in operands
        )

    fixed = (definition.constants | definition.expressions).items()
    why_none = problem.bounds and problem.bounds.why_none
    facts = {
        "inputs": listed(definition.inputs),
        "outputs": listed(definition.outputs),
        "axes": ", ".join(f"{name} = {value}" for name, value in fixed),
        "tolerance": "|got - want| <= atol + rtol × |want|, for the share of elements in `matched`",
        "score": "the geometric mean of the workloads' median times",
        "SOL score": f"none: {why_none}" if why_none else "from its baseline and its bound",
    }
    console.print()
    for name, text in facts.items():
        say(console, (f"{name:11}", "bold"), one_line(text) or "none", indent=2)
    keys = [key for key in problem.keys if key not in ("seed", WORKLOAD_KEY)]
    rows = [[WORKLOAD_KEY, *keys, "atol", "rtol", "matched", "cap"]]
    for number, (spec, each) in enumerate(zip(problem.tests, definition.workloads, strict=True), 1):
        rule = each.rule
        cap = "-" if rule.error_cap is None else f"{rule.error_cap:g}"
        limits = f"{rule.atol:g}", f"{rule.rtol:g}", f"{100 * rule.matched_ratio:g}%", cap
        rows.append([str(number), *(str(spec.get(key, "-")) for key in keys), *limits])
    console.print()
    table(console, rows)


def _tolerance(tolerance: tuple[float, float] | None, contract: Contract) -> str:
    if tolerance is None:
        return "its checker states none: see check_implementation"
    rtol, atol = tolerance
    text = f"|got - want| <= {atol:g} + {rtol:g} × |want|" if rtol or atol else "exact"
    return text if tolerance == (contract.rtol, contract.atol) else f"{text} in test 1"


def _board(problem: Problem) -> str:
    if problem.execbench:
        return f"{SITE}, {counted(len(problem.tests), 'workload')}"
    if not problem.board:
        return "no leaderboard: for local practice only"
    closed = f"; closed, deadline {problem.deadline:%Y-%m-%d}" if problem.has_ended else ""
    return f"board {problem.board}, on {', '.join(problem.gpus)}{closed}"
