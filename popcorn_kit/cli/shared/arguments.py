"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.errors import KitError
from popcorn_kit.options import DEFAULT_TIMEOUT
from popcorn_kit.targets.addresses import parse_target
from popcorn_kit.targets.default import default_target, has_default_target

_MAX_NOTE = 2000
TARGETS = "local, ssh://[user@]host[:port][/python], 'exec:COMMAND', modal://GPU or ray."


def resolve_target(given: str | None) -> str | None:
    if given is None:
        return default_target()
    # A replay command needs `--on local` only if the workspace defaults to another target.
    return given if parse_target(given) or has_default_target() else None


def _resolve_timeout(context: typer.Context, seconds: float) -> float:
    source = context.get_parameter_source("timeout")
    return DEFAULT_TIMEOUT if source and source.name == "DEFAULT" else seconds


def _checked_note(note: str | None) -> str | None:
    if note and len(note) > _MAX_NOTE:
        raise KitError(f"A note may have {_MAX_NOTE:,} characters, and this one has {len(note):,}.")
    return (note or "").strip() or None


PathsArgument = Annotated[list[Path], typer.Argument(help="Submissions, or folders of them.")]
BoardArgument = Annotated[str, typer.Argument(help="A board's name, from `pk boards`.")]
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
        callback=resolve_target,
        help=TARGETS,
    ),
]
TargetsOption = Annotated[
    list[str] | None, typer.Option("--on", metavar="TARGET", help=f"{TARGETS} May be repeated.")
]
TimeoutOption = Annotated[
    float,
    typer.Option(
        metavar="S",
        callback=_resolve_timeout,
        show_default="180, or the problem's own limits",
        help="Limit for the import with its builds, and for each call.",
    ),
]
CaseOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SPEC", help="Only the official cases that match, like n=32. May be repeated."
    ),
]
NoteOption = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", callback=_checked_note, help="What you are trying, for the history."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
BriefOption = Annotated[
    bool, typer.Option("--brief", help="Print JSON with only the verdict, findings and times.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")]
GpuOption = Annotated[
    str | None, typer.Option("--gpu", metavar="GPU", help="The GPU for the header.")
]
CardOption = Annotated[
    str | None, typer.Option("--gpu", metavar="GPU", help="Emulate this card, not the header's.")
]
FullOption = Annotated[
    bool, typer.Option("--full", help="Run every case whole if memory allows, however slow.")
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
    float,
    typer.Option(metavar="S", min=0, help="Stop following after S seconds. The job keeps running."),
]
ProblemFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this problem.")]
GpuFilter = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only GPUs with this in their name.")
]


def split_names(text: str | None) -> list[str]:
    """Split an option's value at commas and spaces."""
    return (text or "").replace(",", " ").split()


def problem_name(given: str | None) -> str | None:
    """Return the name that the history uses for a problem, given its name, board or folder."""
    if given is None:
        return None
    from popcorn_kit.source.problem import find_problem

    try:
        return find_problem(given).name
    except KitError:  # the history may hold runs of a problem whose folder is gone
        return Path(given).name or given
