"""Problem folders, and the names by which they are found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from popcorn_kit.errors import KitError
from popcorn_kit.gpus import SM, canonical_gpu
from popcorn_kit.paths import data_folder
from popcorn_kit.specs import Spec, format_spec, parse_spec
from popcorn_kit.stats import RANKINGS

MODULES = ("task.py", "inputs.py", "reference.py")


@dataclass(frozen=True)
class Problem:
    name: str
    board: str | None
    gpus: tuple[str, ...]
    description: str
    files: dict[str, Path]  # what is staged beside the submission, by its staged name
    tests: tuple[Spec, ...]
    benchmarks: tuple[Spec, ...]
    ranking_by: str
    test_timeout: float = 180  # the server's limit for all the test cases, in seconds

    @property
    def header_name(self) -> str:
        return self.board or self.name

    @property
    def scored(self) -> tuple[Spec, ...]:
        return self.benchmarks[-1:] if self.ranking_by == "last" else self.benchmarks

    @property
    def scoring(self) -> str:
        """Scores can be ranked together only if this is the same."""
        cases = " | ".join(format_spec(dict(sorted(spec.items()))) for spec in self.scored)
        return f"{self.ranking_by} of {cases}"

    @property
    def unscored(self) -> tuple[Spec, ...]:
        return tuple(spec for spec in self.benchmarks if spec not in self.scored)

    @property
    def judged(self) -> tuple[Spec, ...]:
        """The cases that the server runs."""
        return (*self.tests, *self.scored)

    def answers_to(self, name: str) -> bool:
        return name.lower() in (self.name.lower(), self.header_name.lower())

    def gpu(self, name: str) -> str:
        """The board's spelling of a GPU's name."""
        gpu = canonical_gpu(name)
        if gpu is None or gpu not in self.gpus:
            raise KitError(
                f"{self.header_name} does not run on {name!r}. "
                f"Choose one with --gpu: {', '.join(self.gpus)}."
            )
        return gpu

    def case(self, text: str) -> Spec:
        """A case from `scored`, or from a spec whose missing keys come from an official case."""
        if text.strip().lower() == "scored":
            return self.scored[-1]
        given, keys = parse_spec(text), self.tests[0].keys()
        official = (*self.tests, *self.benchmarks)
        for key in given.keys() - {"fill"}:
            if key not in keys:
                raise KitError(f"{self.name} has no case key {key!r}. Use: {', '.join(keys)}.")
            numbers = [value for case in official if isinstance(value := case.get(key), int)]
            limit = 2**62 if key == "seed" else 64 * max([4, *numbers])
            if numbers and not (isinstance(value := given[key], int) and 0 <= value <= limit):
                raise KitError(f"{key} must be an integer from 0 to {limit}, not {given[key]!r}.")
        matching = (case for case in official if given.items() <= case.items())
        return {**next(matching, self.tests[0]), **given}


def load_problem(folder: Path) -> Problem:
    folder = folder.resolve()
    task = _read_yaml(folder / "task.yml")
    board = _board_of(folder)
    try:
        problem = Problem(
            name=folder.name,
            board=board.get("name"),
            gpus=tuple(board.get("gpus") or task.get("gpus") or SM),
            description=str(task["description"]).strip(),
            files={
                entry["name"]: folder / entry["source"]
                for entry in task["files"]
                if entry["source"] != "@SUBMISSION@"
            },
            tests=tuple(map(dict, task["tests"])),
            benchmarks=tuple(map(dict, task["benchmarks"])),
            ranking_by=str(task.get("ranking_by", "last")),
            test_timeout=float(task.get("test_timeout", Problem.test_timeout)),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise KitError(
            f"{folder / 'task.yml'} needs a description, files (each with a name and a source), "
            f"tests and benchmarks. The trouble is at: {error}"
        ) from None
    if flaw := _flaw_in(problem):
        raise KitError(f"{folder / 'task.yml'} {flaw}. See docs/problems.md for the layout.")
    return problem


def built_in_problems() -> list[Problem]:
    tasks = sorted(data_folder("problems").glob("*/task.yml"))
    return [load_problem(task.parent) for task in tasks]


def problem_named(name: str) -> Problem | None:
    return next((problem for problem in built_in_problems() if problem.answers_to(name)), None)


def find_problem(name_or_folder: str) -> Problem:
    if problem := problem_named(name_or_folder):
        return problem
    if (Path(name_or_folder) / "task.yml").is_file():
        return load_problem(Path(name_or_folder))
    raise KitError(
        f"Unknown problem {name_or_folder!r}. Choose {known_names()}, or a folder with a task.yml."
    )


def known_names() -> str:
    return ", ".join(problem.name for problem in built_in_problems())


def _flaw_in(problem: Problem) -> str | None:
    if problem.ranking_by not in RANKINGS:
        return f"must rank by one of {', '.join(RANKINGS)}"
    cases = (*problem.tests, *problem.benchmarks)
    seeded = all(isinstance(case.get("seed"), int) for case in cases)
    if not (problem.tests and problem.benchmarks and seeded):
        return "needs at least one test and one benchmark, each with a seed"
    for name, source in problem.files.items():
        if Path(str(name)).name != name or name == "..":
            return f"stages {name!r}, which is not a plain file name"
        if not source.is_file():
            return f"lists {source}, which does not exist"
    missing = [name for name in MODULES if name not in problem.files]
    return f"does not list {' or '.join(missing)}" if missing else None


def _board_of(folder: Path) -> dict[str, Any]:
    listing = folder.parent / "boards.yaml"
    boards = _read_yaml(listing).get("problems", []) if listing.is_file() else []
    return next((board for board in boards if board.get("directory") == folder.name), {})


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise KitError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise KitError(f"{path} must hold a mapping of keys to values.")
    return content
