"""The shapes of the server's replies.

Whatever is not named here is dropped on receipt. That is how a board's secret seed, which the
server sends along, never gets into the kit.
"""

import functools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, Field, StrictBool, TypeAdapter, ValidationError

from popcorn_kit.errors import KitError
from popcorn_kit.service.account import ID_PATTERN
from popcorn_kit.service.failures import NoAnswerError

Shape = TypeVar("Shape")
_FIRST, _LAST = (datetime(year, 1, 2, tzinfo=UTC) for year in (1970, 9999))


def _in_utc(time: datetime) -> datetime:
    """Kept from the calendar's ends, where a change of zone overflows."""
    return min(max(time.replace(tzinfo=time.tzinfo or UTC), _FIRST), _LAST).astimezone(UTC)


Time = Annotated[datetime, AfterValidator(_in_utc)]
Seconds = Annotated[float, Field(ge=0, lt=1e9)]
Log = dict[str, str]


@dataclass(frozen=True)
class Task:
    lang: str
    files: dict[str, str]
    config: dict[str, Any]
    tests: tuple[dict[str, Any], ...] = ()
    benchmarks: tuple[dict[str, Any], ...] = ()
    test_timeout: int = 180
    benchmark_timeout: int = 180
    ranked_timeout: int = 180
    ranking_by: str = "last"
    seed: int | None = None  # the public run's
    multi_gpu: bool = False


@dataclass(frozen=True)
class Board:
    name: str
    deadline: Time
    gpu_types: tuple[str, ...]
    task: Task
    description: str | None = None
    visibility: str = "public"

    @property
    def is_closed(self) -> bool:
        return self.visibility == "closed"

    @property
    def has_ended(self) -> bool:
        return self.deadline < datetime.now(UTC)

    def gpu(self, name: str) -> str:
        """The board's spelling of a GPU's name."""
        for gpu in self.gpu_types:
            if gpu.lower() == name.lower():
                return gpu
        choices = ", ".join(self.gpu_types)
        raise KitError(f"{self.name} does not run on {name!r}. Choose one with --gpu: {choices}.")


@dataclass(frozen=True)
class Rank:
    rank: int
    submission_id: int
    submission_name: str
    submission_time: Time
    submission_score: Seconds
    user_id: int | str
    user_name: str | None = None


@dataclass(frozen=True)
class Score:
    gpu_type: str
    score: Seconds | None = None


@dataclass(frozen=True)
class Listed:
    id: int
    leaderboard_name: str
    file_name: str
    submission_time: Time
    done: StrictBool
    runs: tuple[Score, ...] = ()


@dataclass(frozen=True)
class PolledRun:
    mode: str
    secret: StrictBool
    runner: str
    passed: StrictBool
    score: Seconds | None = None
    result: Log | None = None


@dataclass(frozen=True)
class JobState:
    status: str | None = None  # None for a submission that came by the event route
    error: str | None = None


@dataclass(frozen=True)
class Detail:
    id: int
    leaderboard_name: str
    user_id: int | str
    done: StrictBool
    code: str
    runs: tuple[PolledRun, ...]
    job: JobState | None = None


@dataclass(frozen=True)
class Queue:
    queued_jobs: int | None = None


@dataclass(frozen=True)
class Numbered:
    id: int


@dataclass(frozen=True)
class Accepted:
    details: Numbered
    runner_queue: Queue | None = None


@dataclass(frozen=True)
class Process:
    success: StrictBool
    exit_code: int
    passed: StrictBool = False
    stdout: str = ""
    stderr: str = ""
    result: Log = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    trace: str | None = None  # a zip file in base64
    download_url: str | None = None


@dataclass(frozen=True)
class Evaluation:
    run: Process | None = None
    compilation: Process | None = None
    profile: Trace | None = None


@dataclass(frozen=True)
class Full:
    success: StrictBool  # of the runner, not of the submission
    runs: dict[str, Evaluation]
    error: str | None = None


@dataclass(frozen=True)
class ResultEvent:
    results: tuple[Full]  # only leaderboard mode has two, and the kit polls for that


@dataclass(frozen=True)
class ErrorEvent:
    detail: str
    status_code: int = 500
    raw_error: str = ""


@dataclass(frozen=True)
class NewLogin:
    state: Annotated[str, Field(pattern=f"^{ID_PATTERN}$")] = field(repr=False)


@dataclass(frozen=True)
class Done:
    status: Literal["ok"]
    leaderboards: tuple[str, ...] = ()


_adapter = functools.cache(TypeAdapter)


def parse(shape: type[Shape], body: bytes) -> Shape:
    try:
        return cast(Shape, _adapter(shape).validate_json(body))  # type: ignore[arg-type]
    except ValidationError as error:
        # Its own message quotes the reply, which may hold a seed or an id.
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80]
        flaw = f"{place}: {first['type']}" if place else first["type"]
    raise NoAnswerError(f"The server's reply is not what the kit expects ({flaw}).")
