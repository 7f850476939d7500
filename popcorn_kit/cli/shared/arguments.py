"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import parse_target
from popcorn_kit.targets.default import default_target, has_default_target


def _target(given: str | None) -> str | None:
    if given is None:
        return default_target()
    # `local` is worth repeating in a replay command only against another default.
    return given if parse_target(given) or has_default_target() else None


PathsArgument = Annotated[list[Path], typer.Argument(help="Submissions, or folders of them.")]
BoardArgument = Annotated[str, typer.Argument(help="See `pk boards`.")]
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
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Build as the server does: no cache and no shortcuts.")
]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]
WaitOption = Annotated[
    float, typer.Option(metavar="S", min=0, help="Stop following after this. The job goes on.")
]
ProblemFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this problem.")]
GpuFilter = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only GPUs with this in their name.")
]


def split_names(words: str | None) -> list[str]:
    return (words or "").replace(",", " ").split()


def problem_name(given: str | None) -> str | None:
    """A board's name and a problem's folder are taken too, as everywhere."""
    if given is None:
        return None
    from popcorn_kit.source.problem import find_problem

    try:
        return find_problem(given).name
    except KitError:  # the history outlives a problem's folder
        return Path(given).name or given
