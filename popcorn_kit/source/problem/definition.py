"""What the kit knows of a problem before any of its code runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from popcorn_kit.base.cuda.gpus import DEFAULT_GPU, SM
from popcorn_kit.base.paths import data_folder
from popcorn_kit.errors import KitError
from popcorn_kit.model.cases import Spec, case_key, distinct, parse_pairs
from popcorn_kit.model.execbench import REFERENCE_FILE
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import CaseInfo
from popcorn_kit.model.score_basis import ScoreBasis
from popcorn_kit.source import server
from popcorn_kit.source.problem.boards import is_past
from popcorn_kit.source.problem.generator import Parameter, generator_parameters

if TYPE_CHECKING:
    from popcorn_kit.source.execbench.bounds import Bounds
    from popcorn_kit.source.execbench.definitions import DefinedProblem

SERVER_TIMEOUT = 180  # seconds for a whole phase, unless task.yml says otherwise


@dataclass(frozen=True)
class Evaluator:
    """A problem folder's eval.py: the server's judge, and the board's clock."""

    main: str
    timeouts: dict[str, float]  # by phase
    slot: str = "submission.py"  # the file name under which it expects the submission
    seed: int | None = None
    world_size: int = 0  # the GPUs that a multi-GPU problem needs
    calls_custom_kernel: bool = True
    captures_graphs: bool = False  # whether it calls the submission inside a CUDA graph's capture


@dataclass
class ProblemFacts:
    """Facts found by running the problem's code, cached for all the workers of one command."""

    cases: dict[str, CaseInfo] = field(default_factory=dict)  # by device and seedless spec
    why_not_callable: dict[str, Finding | None] = field(default_factory=dict)  # by device


@dataclass(frozen=True)
class Problem:
    """A problem's files, cases and scoring rule."""

    name: str
    board: str | None
    gpus: tuple[str, ...]
    description: str
    files: dict[str, Path]  # the files copied beside the submission, by their names there
    tests: tuple[Spec, ...]
    benchmarks: tuple[Spec, ...]
    ranking_by: str
    test_timeout: float = SERVER_TIMEOUT  # for all the test cases
    has_contract: bool = True  # whether it states its tolerance, legal inputs and edge cases
    evaluator: Evaluator | None = None
    location: Path | None = None
    revision: str = ""  # a hash of its code, so that a changed problem starts a fresh ranking
    adapters: dict[str, Path] = field(default_factory=dict)  # by the other site's name
    learned: ProblemFacts = field(default_factory=ProblemFacts, compare=False, repr=False)
    deadline: datetime | None = None  # of its board
    upstream_folder: str | None = None  # the folder of reference-kernels that it stands in for
    # That folder's code digests. A built-in problem's own code cannot be compared with a board's.
    upstream_files: dict[str, str] = field(default_factory=dict)
    selection: tuple[Spec, ...] = ()  # the only cases to run, under --case
    tolerance_note: str = ""  # if its tolerance admits only the reference's order of summation
    execbench: "DefinedProblem | None" = None  # if it is in SOL-ExecBench's format
    bounds: "Bounds | None" = None  # then for its SOL score

    def staged(self) -> dict[str, bytes]:
        """The files that a worker gets, by their names in its folder."""
        if not (defined := self.execbench):
            return {name: path.read_bytes() for name, path in self.files.items()}
        stored = {name: each.read() for name, each in defined.stored.items()}
        texts = {REFERENCE_FILE: defined.reference, **defined.texts}
        return {name: text.encode() for name, text in texts.items()} | stored

    @property
    def releases(self) -> dict[str, str]:
        """The versions of Python and of the kernel languages on its server."""
        return server.EXECBENCH_RELEASES if self.execbench else server.RELEASES

    @property
    def has_ended(self) -> bool:
        return is_past(self.deadline)

    @property
    def header_name(self) -> str:
        """The name to write after `#!POPCORN leaderboard`."""
        return self.board or as_header_name(self.name)

    @property
    def scored(self) -> tuple[Spec, ...]:
        return self.benchmarks[-1:] if self.ranking_by == "last" else self.benchmarks

    @property
    def score_basis(self) -> ScoreBasis:
        return ScoreBasis(self.ranking_by, tuple(map(case_key, self.scored)), self.revision)

    @property
    def unscored(self) -> tuple[Spec, ...]:
        return tuple(spec for spec in self.benchmarks if spec not in self.scored)

    @property
    def judged(self) -> tuple[Spec, ...]:
        """The cases that decide the verdict: the server's, or else the selection."""
        return self.selection or (*self.tests, *self.scored)

    @property
    def timed(self) -> tuple[Spec, ...]:
        """The cases that a check times. A selection's tests count only if it has no benchmark."""
        return self.selected(self.benchmarks) or self.selection if self.selection else self.scored

    def selected(self, specs: Iterable[Spec]) -> tuple[Spec, ...]:
        """The cases in `specs` that the selection allows."""
        return tuple(spec for spec in specs if not self.selection or spec in self.selection)

    def only(self, texts: Iterable[str]) -> "Problem":
        """A copy that runs only the official cases which match one of `texts`, if there are any."""
        selection: list[Spec] = []
        for text in texts:
            if not (matching := self.matching(text)):
                raise KitError(
                    f"No official case of {self.name} matches {text!r}. "
                    f"`pk problems {self.name}` lists them, and `pk diff --case` runs any other."
                )
            selection += matching
        return replace(self, selection=distinct(selection))

    def matching(self, text: str) -> tuple[Spec, ...]:
        """The official cases that have the values in `text`, or those of `scored` or `all`."""
        official = (*self.tests, *self.benchmarks)
        if group := {"scored": self.scored, "all": official}.get(text.strip().lower()):
            return group
        given = self._given_values(text).items()
        return tuple(case for case in official if given and given <= case.items())

    @property
    def keys(self) -> list[str]:
        """Every key that appears in a case. A single case may lack some."""
        return list(dict.fromkeys(key for case in (*self.tests, *self.benchmarks) for key in case))

    @cached_property
    def generator_parameters(self) -> dict[str, Parameter]:
        return generator_parameters(self.files.values())

    @property
    def needs_custom_kernel(self) -> bool:
        return self.evaluator is None or self.evaluator.calls_custom_kernel

    @property
    def is_stand_in(self) -> bool:
        """Whether its modules only imitate the server's, and may have names that those lack."""
        return self.has_contract and self.evaluator is None

    @property
    def is_built_in(self) -> bool:
        return self.location is not None and self.location.parent == data_folder("problems")

    @property
    def default_gpu(self) -> str:
        return DEFAULT_GPU if DEFAULT_GPU in self.gpus else self.gpus[0]

    def answers_to(self, name: str) -> bool:
        """Whether `name` is this problem's name or its board's, in any letter case."""
        return name.lower() in (self.name.lower(), self.header_name.lower())

    def gpu(self, name: str) -> str:
        """The board's spelling of a GPU's name."""
        gpus = tuple(SM) if self.execbench else self.gpus  # its evaluator runs on any
        gpu = _known_spelling(name, gpus)
        if gpu not in gpus:
            raise KitError(
                f"{self.header_name} does not run on {name!r}. "
                f"Choose one with --gpu: {', '.join(gpus)}."
            )
        return gpu

    def case(self, text: str) -> Spec:
        """Parse `scored`, or a spec whose missing keys are taken from an official case."""
        if text.strip().lower() == "scored":
            return self.scored[-1]
        given, official = self._given_values(text), (*self.tests, *self.benchmarks)
        same_keys = [case for case in official if given.keys() == case.keys()]
        matching = (case for case in official if given.items() <= case.items())
        defaults = same_keys[0] if same_keys else next(matching, self.tests[0])
        return {**defaults, **given}

    def _given_values(self, text: str) -> Spec:
        optional = [k for k, each in self.generator_parameters.items() if each.default is not None]
        keys = [*self.keys, *optional, *(["fill"] if self.has_contract else [])]
        given: Spec = {}
        for written, value in parse_pairs(text):
            key = _known_spelling(written, keys)
            if key not in keys:
                known = ", ".join(self.keys)
                raise KitError(f"{self.name} has no case key {key!r}. Use: {known}.")
            if key in given:
                raise KitError(f"The case gives {key} twice. Keep one.")
            given[key] = self._checked_value(key, value)
        return given

    def _checked_value(self, key: str, value: int | str) -> int | str:
        """The value, range-checked if the key takes integers, or spelled as in an official case."""
        known = [case[key] for case in (*self.tests, *self.benchmarks) if key in case]
        numbers = [each for each in known if isinstance(each, int)]
        limit = 2**62 if key == "seed" else 64 * max([4, *numbers])
        least = min([0, *numbers])
        if numbers and numbers == known:
            if not (isinstance(value, int) and least <= value <= limit):
                raise KitError(f"{key} must be an integer from {least} to {limit}, not {value!r}.")
        elif isinstance(value, str):
            parameter = self.generator_parameters.get(key)
            words = list(map(str, [*known, *(parameter.constants if parameter else ())]))
            return _known_spelling(value, words) if words else value.lower()
        return value


def as_header_name(name: str) -> str:
    """The name as one lower-case word, which is what a header accepts."""
    return "_".join(name.lower().split())


def _known_spelling(word: str, spellings: list[str] | tuple[str, ...]) -> str:
    """The spelling that equals `word`, ignoring letter case and spaces, or else `word`."""
    alike = [each for each in spellings if _folded(each) == _folded(word)]
    return word if word in alike or not alike else alike[0]


def _folded(word: str) -> str:
    return word.lower().replace(" ", "")
