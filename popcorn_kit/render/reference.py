"""Problems and the machine's health, in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from popcorn_kit.describe import Description
from popcorn_kit.doctor import Health
from popcorn_kit.problem import Problem
from popcorn_kit.render.text import block, say, table

_RANKINGS = {
    "last": "the mean time of the last benchmark case",
    "mean": "the mean over the benchmark cases",
    "geom": "the geometric mean over the benchmark cases",
}


def show_problems(console: Console, problems: Sequence[Problem]) -> None:
    for problem in problems:
        say(console, (f"{problem.name:14}", "bold"), _board(problem))
        say(console, problem.description.partition("\n")[0], indent=14)
    say(console, ("`pk problems NAME` shows the inputs, cases and tolerance.", "dim"))


def show_description(console: Console, description: Description) -> None:
    problem, contract, shapes = description.problem, description.contract, description.first_test
    say(console, (problem.name, "bold"), f"  {_board(problem)}")
    block(console, problem.description, indent=2, style="")
    tolerance = f"|got - want| <= {contract.atol:g} + {contract.rtol:g} × |want|"
    facts = {
        "input": f"({', '.join(shapes.inputs)}) in test 1",
        "result": ", ".join(shapes.outputs),
        "legal": contract.legal,
        "tolerance": tolerance if contract.rtol or contract.atol else "exact",
        "score": _RANKINGS[problem.ranking_by],
    }
    console.print()
    for name, text in facts.items():
        say(console, (f"{name:11}", "bold"), text, indent=2)
    names = [f"test {n}" for n in range(1, len(problem.tests) + 1)]
    names += [
        f"benchmark {n}{' (scored)' if spec in problem.scored else ''}"
        for n, spec in enumerate(problem.benchmarks, 1)
    ]
    keys = list(problem.tests[0])
    rows = [
        [name, *(str(case.spec[key]) for key in keys), f"{case.bytes_moved:,}"]
        for name, case in zip(names, description.cases, strict=True)
    ]
    console.print()
    table(console, [["case", *keys, "bytes moved"], *rows])


def show_health(console: Console, health: Health) -> None:
    for item in health.items:
        mark = ("ok   ", "green") if not item.remedy else ("mend ", "yellow")
        say(console, mark, (f"{item.name:19}", "bold"), item.found or "not found")
        if item.remedy:
            say(console, item.remedy, indent=24)
    console.print()
    for kind, fate in health.runs.items():
        say(console, (f"{kind} submissions: ", "bold"), fate)


def _board(problem: Problem) -> str:
    if not problem.board:
        return "no leaderboard: for local practice only"
    return f"board {problem.board}, on {', '.join(problem.gpus)}"
