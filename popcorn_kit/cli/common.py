"""Options, consoles and exit codes that the commands share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from popcorn_kit.options import CONNECTING
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import harmless, say
from popcorn_kit.targets.addresses import parse_target
from popcorn_kit.targets.default import default_target, has_default_target

PASSED, FAILED, UNUSABLE, NOT_RUN, INTERRUPTED = 0, 1, 2, 3, 130
_LOGGED = ("waiting", "tuning:")

out = Console(highlight=False)
err = Console(stderr=True, highlight=False)


def _target(given: str | None) -> str | None:
    if given is None:
        return default_target()
    # `local` is worth repeating in a replay command only against another default.
    return given if parse_target(given) or has_default_target() else None


ProblemOption = Annotated[
    str | None,
    typer.Option(metavar="NAME|DIR", help="Default: from the header, then the folder's name."),
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="cpu|cuda[:N]", help="Default: the first GPU, else the CPU.")
]
OnOption = Annotated[
    str | None,
    typer.Option(
        metavar="TARGET",
        callback=_target,
        help="local, ssh://[user@]host[:port][/python], ray or ray://host:port. See `pk target`.",
    ),
]
TimeoutOption = Annotated[
    float,
    typer.Option(metavar="S", help="Limit for the import with its builds, and for each call."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")]
GpuOption = Annotated[
    str | None, typer.Option("--gpu", metavar="GPU", help="The GPU for the header.")
]
HeatmapOption = Annotated[
    str | None,
    typer.Option(metavar="A,B[,C]", help="Knobs for the rows, the columns, and separate maps."),
]


def listed(words: str | None) -> list[str]:
    return (words or "").replace(",", " ").split()


def warn(message: str) -> None:
    say(err, ("warning: ", "bold yellow"), message)


def show_error(error: object, json: bool = False) -> None:
    say(err, ("error: ", "bold red"), str(error))
    if json:
        print(document(error=str(error)), flush=True)


def exit_code(verdicts: Iterable[str]) -> int:
    seen = set(verdicts)
    return FAILED if "fail" in seen else NOT_RUN if "not-run" in seen else PASSED


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. A log gets only what goes on long enough to look like a hang."""
    if err.is_terminal:
        with err.status("") as status:

            def show(message: str) -> None:
                status.update(Text(harmless(message)))
                (status.stop if message.startswith(CONNECTING) else status.start)()

            yield show
    else:
        yield lambda message: say(err, message) if message.startswith(_LOGGED) else None


@contextmanager
def interruptible(json: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        message = "Interrupted by Ctrl-C, so there is no result."
        say(err, message)
        if json:
            print(document(error=message))
        raise typer.Exit(INTERRUPTED) from None
