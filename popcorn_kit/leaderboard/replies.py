"""The schemas of the server's replies.

Fields that are not declared here are dropped on receipt, so a board's secret seed, which the server
sends along, never gets into the kit. The server's version is unknown, so only the fields that a
verdict or a rank depends on are validated strictly.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, Field, StrictBool, TypeAdapter, ValidationError, WrapValidator
from pydantic_core import PydanticUseDefault

from popcorn_kit.base.cuda.gpus import canonical_gpu
from popcorn_kit.errors import KitError
from popcorn_kit.leaderboard.account import ID_PATTERN
from popcorn_kit.leaderboard.failures import NoAnswerError

Shape = TypeVar("Shape")
SUBMISSION_PLACEHOLDER = "@SUBMISSION@"
_FIRST, _LAST = (datetime(year, 1, 2, tzinfo=UTC) for year in (1970, 9999))


def _in_utc(time: datetime) -> datetime:
    """The time in UTC, clamped to the years in which converting time zones cannot overflow."""
    return min(max(time.replace(tzinfo=time.tzinfo or UTC), _FIRST), _LAST).astimezone(UTC)


def _default_if_null(value: object, read: Callable[[object], object]) -> object:
    if value is None:
        raise PydanticUseDefault
    return read(value)


def _default_if_invalid(value: object, read: Callable[[object], object]) -> object:
    try:
        return read(value)
    except ValidationError:
        raise PydanticUseDefault from None


def _as_text(value: object, read: Callable[[object], object]) -> object:
    return read(value if isinstance(value, str) else "" if value is None else str(value))


# A Nullable field takes its default if it is null, and a Lenient one if it is invalid in any way.
Nullable = Annotated[Shape, WrapValidator(_default_if_null)]
Lenient = Annotated[Shape, WrapValidator(_default_if_invalid)]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Seconds = Annotated[float, Field(ge=0, lt=1e9)]
LogEntries = dict[str, Annotated[str, WrapValidator(_as_text)]]


@dataclass(frozen=True)
class Task:
    """A board's task.yml. It is parsed whole or not at all, so that `pk pull` copies it exactly."""

    lang: Nullable[str] = "py"
    files: Nullable[dict[str, str]] = field(default_factory=dict)
    config: Nullable[dict[str, Any]] = field(default_factory=dict)
    tests: Nullable[tuple[dict[str, Any], ...]] = ()
    benchmarks: Nullable[tuple[dict[str, Any], ...]] = ()
    test_timeout: Nullable[int] = 180
    benchmark_timeout: Nullable[int] = 180
    ranked_timeout: Nullable[int] = 180
    ranking_by: Nullable[str] = "last"
    seed: int | None = None  # the seed of the public run
    multi_gpu: Nullable[bool] = False

    @property
    def harness(self) -> dict[str, str]:
        """The text of each file but the submission."""
        return {name: text for name, text in self.files.items() if text != SUBMISSION_PLACEHOLDER}


@dataclass(frozen=True)
class Board:
    name: str
    deadline: Lenient[Time | None] = None
    gpu_types: Lenient[tuple[str, ...]] = ()
    task: Lenient[Task] = field(default_factory=Task)
    description: Lenient[str | None] = None
    visibility: Lenient[str] = "public"

    @property
    def ranking_by(self) -> str | None:
        """The board's ranking rule, or None if the server sent no benchmarks."""
        return self.task.ranking_by if self.task.benchmarks else None

    @property
    def is_closed(self) -> bool:
        return self.visibility == "closed"

    @property
    def has_ended(self) -> bool:
        return self.deadline is not None and self.deadline < datetime.now(UTC)

    def gpu(self, name: str) -> str:
        """The board's spelling of a GPU's name."""
        if not self.gpu_types:  # the server will refuse a wrong name
            return canonical_gpu(name) or name
        for gpu in self.gpu_types:
            if gpu.lower() == name.lower():
                return gpu
        choices = ", ".join(self.gpu_types)
        raise KitError(f"{self.name} does not run on {name!r}. Choose one with --gpu: {choices}.")


@dataclass(frozen=True)
class Rank:
    rank: int
    submission_score: Seconds
    submission_id: Lenient[int | None] = None
    submission_name: Lenient[str] = ""
    submission_time: Lenient[Time | None] = None
    user_id: Lenient[int | str | None] = None
    user_name: Lenient[str | None] = None

    def is_by(self, user_id: int | str | None) -> bool:
        """Whether this entry is the user's. One route gives ids as numbers, another as text."""
        return user_id is not None and str(user_id) == str(self.user_id)


@dataclass(frozen=True)
class Score:
    gpu_type: Lenient[str | None] = None
    score: Lenient[Seconds | None] = None


@dataclass(frozen=True)
class SubmissionSummary:
    """One row in the list of the user's submissions."""

    id: int
    leaderboard_name: Lenient[str] = ""
    file_name: Lenient[str] = ""
    submission_time: Lenient[Time | None] = None
    done: Lenient[bool] = False
    runs: Lenient[tuple[Score, ...]] = ()


@dataclass(frozen=True)
class Diagnostics:
    """How the evaluator ended. Newer servers send this for public test and benchmark runs."""

    success: Lenient[StrictBool] = True  # false after a crash or a timeout
    exit_code: Lenient[int | None] = None
    stdout: Lenient[str] = ""
    stderr: Lenient[str] = ""


@dataclass(frozen=True)
class PolledRun:
    mode: str
    secret: StrictBool
    passed: StrictBool
    score: Seconds | None = None
    runner: Lenient[str | None] = None
    result: Lenient[LogEntries] = field(default_factory=dict)
    diagnostics: Lenient[Diagnostics] = Diagnostics()


@dataclass(frozen=True)
class JobState:
    status: str | None = None  # None for a submission that came by the event route
    error: Lenient[str | None] = None


@dataclass(frozen=True)
class SubmissionDetail:
    """One submission with its runs so far, as polling returns it."""

    done: StrictBool
    runs: Nullable[tuple[PolledRun, ...]] = ()
    job: JobState | None = None
    id: Lenient[int | None] = None
    leaderboard_name: Lenient[str] = ""
    user_id: Lenient[int | str | None] = None
    code: Lenient[str | None] = None


@dataclass(frozen=True)
class Queue:
    queued_jobs: int | None = None


@dataclass(frozen=True)
class Numbered:
    id: int


@dataclass(frozen=True)
class Accepted:
    """The reply to an upload that was queued."""

    details: Numbered
    runner_queue: Lenient[Queue | None] = None


@dataclass(frozen=True)
class Process:
    """The result of one compiler or evaluator process on the runner."""

    success: StrictBool
    passed: Nullable[StrictBool] = False
    exit_code: Lenient[int | None] = None
    stdout: Lenient[str] = ""
    stderr: Lenient[str] = ""
    result: Lenient[LogEntries] = field(default_factory=dict)


@dataclass(frozen=True)
class ProfileArchive:
    trace: Lenient[str | None] = None  # a zip file in base64
    download_url: Lenient[str | None] = None


@dataclass(frozen=True)
class Evaluation:
    run: Process | None = None
    compilation: Lenient[Process | None] = None
    profile: Lenient[ProfileArchive | None] = None


@dataclass(frozen=True)
class JobResult:
    """A job's complete result with its logs, as the event route returns it."""

    success: StrictBool  # whether the runner worked, not whether the submission passed
    runs: Nullable[dict[str, Evaluation]] = field(default_factory=dict)
    error: Lenient[str | None] = None


@dataclass(frozen=True)
class ResultEvent:
    results: tuple[JobResult]  # only leaderboard mode has two, and the kit polls for that


@dataclass(frozen=True)
class ErrorEvent:
    detail: Lenient[str] = ""
    status_code: Lenient[int] = 500
    raw_error: Lenient[str] = ""


@dataclass(frozen=True)
class NewLogin:
    state: Annotated[str, Field(pattern=f"^{ID_PATTERN}$")] = field(repr=False)


@dataclass(frozen=True)
class Done:
    status: Literal["ok"]
    leaderboards: Lenient[tuple[str, ...]] = ()


_adapter = functools.cache(TypeAdapter)


def parse(shape: type[Shape], body: bytes) -> Shape:
    """Validate a JSON reply as `shape`, or raise NoAnswerError."""
    try:
        return cast(Shape, _adapter(shape).validate_json(body))  # type: ignore[arg-type]
    except ValidationError as error:
        # Pydantic's message quotes the reply, which may hold a seed or an id.
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80]
        flaw = f"{place}: {first['type']}" if place else first["type"]
    raise NoAnswerError(f"The server's reply is not what the kit expects ({flaw}).")
