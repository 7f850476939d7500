"""The tools of `pk mcp`. Their names, docstrings and annotations are what a coding agent reads."""

from typing import Annotated, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

from popcorn_kit import __version__
from popcorn_kit.cli.mcp.calls import Answer, call

File = Annotated[str, Field(description="A submission's path, from the server's folder.")]
Problem = Annotated[str | None, Field(description="Default: from the file's header.")]
Cases = Annotated[list[str] | None, Field(description="Only these cases, like 'size=4096'.")]
Case = Annotated[str | None, Field(description="Like 'size=4096', or 'scored'.")]
Card = Annotated[str | None, Field(description="A card to emulate, in place of the header's.")]
Note = Annotated[str | None, Field(description="What you are trying, for the history.")]
Output = Annotated[str | None, Field(description="The .py file to write. It must not exist.")]

_INSTRUCTIONS = (
    "Write GPU MODE kernels in a loop: problems, new, then edit and check; profile, compare or "
    "tune; pack. In an answer, exit_code 0 is a pass, 1 a failure, and 3 means that something "
    "could not be run here, which is no pass; `coverage` says what. Kernels run where "
    "`pk target` says."
)


async def problems(context: Context, name: str | None = None) -> Answer:
    """List the problems, or give the named one's inputs, cases and tolerance."""
    answer = await call(context, "problems show", [name] if name else [])
    if not name:
        fields = ("name", "board", "gpus", "ended")
        answer["problems"] = [{key: each[key] for key in fields} for each in answer["problems"]]
    return answer


async def new(
    context: Context,
    problem: str,
    lang: Literal["torch", "triton", "cuda"] = "torch",
    output: Output = None,
    gpu: str | None = None,
) -> Answer:
    """Write a submission that already passes."""
    return await call(context, "new", [problem], lang=lang, output=output, gpu=gpu)


async def check(
    context: Context,
    file: File,
    note: Note = None,
    cases: Cases = None,
    bench: bool = True,
    sanitize: bool = False,
    full: Annotated[bool, Field(description="Run every case whole, however slow.")] = False,
    gpu: Card = None,
    problem: Problem = None,
) -> Answer:
    """Check a file against the reference and time it. `change` compares it with its best run."""
    options = {"note": note, "case": cases, "no_bench": not bench, "sanitize": sanitize}
    return await call(
        context, "check", [file], brief=True, full=full, gpu=gpu, problem=problem, **options
    )


async def diff(
    context: Context, file: File, case: Case = None, gpu: Card = None, problem: Problem = None
) -> Answer:
    """Show where and how a file's output differs from the reference."""
    return await call(context, "diff", [file], brief=True, case=case, gpu=gpu, problem=problem)


async def compare(
    context: Context,
    a: File,
    b: File,
    note: Note = None,
    cases: Cases = None,
    rounds: int | None = None,
    problem: Problem = None,
) -> Answer:
    """Say whether b is faster than a, beyond the noise."""
    options = {"note": note, "case": cases, "rounds": rounds, "problem": problem}
    return await call(context, "compare", [a, b], brief=True, **options)


async def profile(
    context: Context,
    file: File,
    case: Case = None,
    gpu: Card = None,
    note: Note = None,
    problem: Problem = None,
) -> Answer:
    """Name what limits a file's kernels, and its costliest lines. It needs no GPU."""
    return await call(
        context, "profile", [file], brief=True, case=case, gpu=gpu, note=note, problem=problem
    )


async def tune(
    context: Context,
    file: File,
    output: Output = None,
    budget_seconds: float | None = None,
    trials: int | None = None,
    cases: Cases = None,
    note: Note = None,
    dry_run: bool = False,
    problem: Problem = None,
) -> Answer:
    """Search the knobs that comments like `// %CHOICE% BLOCK block 128,256` declare."""
    options = {"output": output, "budget": budget_seconds, "trials": trials, "case": cases}
    return await call(
        context, "tune", [file], brief=True, note=note, dry_run=dry_run, problem=problem, **options
    )


async def history(
    context: Context,
    file: str | None = None,
    note: str | None = None,
    problem: str | None = None,
    best: bool = False,
    limit: Annotated[int, Field(ge=1, le=200)] = 10,
) -> Answer:
    """List past runs, the newest first. `file` and `note` match any part."""
    options = {"file": file, "note": note, "problem": problem, "best": best, "limit": limit}
    answer = await call(context, "history", **options)
    fields = ("id", "kind", "path", "gpu", "verdict", "score_us", "note")
    return answer | {"runs": [{key: run[key] for key in fields} for run in answer["runs"]]}


async def pack(
    context: Context,
    file: File,
    output: Output = None,
    gpu: str | None = None,
    overwrite: bool = False,
    problem: Problem = None,
) -> Answer:
    """Write one uploadable file, and test it as the server will."""
    options = {"output": output, "gpu": gpu, "force": overwrite, "problem": problem}
    return await call(context, "pack", [file], brief=True, **options)


async def submit(
    context: Context,
    file: File,
    mode: Literal["test", "benchmark", "leaderboard"] = "test",
    gpu: str | None = None,
    note: Note = None,
    problem: Problem = None,
) -> Answer:
    """Upload a file under the user's account. Runs are rationed, and a ranked one is public."""
    options = {"mode": mode, "gpu": gpu, "note": note, "problem": problem}
    return await call(context, "submit", [file], brief=True, **options)


def make_server(allow_submit: bool) -> MCPServer:
    server = MCPServer("popcorn-kit", instructions=_INSTRUCTIONS, version=__version__)
    for tool in (problems, new, check, diff, compare, profile, tune, history, pack):
        is_read_only = tool in (problems, history)
        server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=is_read_only))
    if allow_submit:
        server.add_tool(submit, annotations=ToolAnnotations(open_world_hint=True))
    return server
