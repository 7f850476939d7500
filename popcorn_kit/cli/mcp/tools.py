"""The tools of `pk mcp`. Their names, docstrings and annotations are what a coding agent reads."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from popcorn_kit import __version__
from popcorn_kit.cli.mcp.answers import rows_with, with_listing, with_short_diff, with_short_runs
from popcorn_kit.cli.mcp.command import Answer, Command
from popcorn_kit.cli.mcp.jobs import CommandJob, Jobs

File = Annotated[str, Field(description="A submission's path, from the server's folder.")]
Problem = Annotated[str | None, Field(description="Default: from the file's header.")]
Cases = Annotated[list[str] | None, Field(description="Only these cases, like 'size=4096'.")]
Case = Annotated[str | None, Field(description="Like 'size=4096', or 'scored'.")]
Card = Annotated[str | None, Field(description="A card to emulate, in place of the header's.")]
Note = Annotated[str | None, Field(description="What you are trying, for the history.")]
Run = Annotated[int, Field(ge=1, description="A run's `id`, from `history`.")]
Output = Annotated[str | None, Field(description="A new file, under the server's folder.")]

_INSTRUCTIONS = (
    "Write GPU MODE or SOL-ExecBench kernels in a loop: problems, new, then edit and check; audit; "
    "profile, compare or tune; pack. "
    "Without a GPU, compare gives counts and tune only rules variants out: times "
    "come from submit in benchmark mode, if it is offered, and history_cases lists them. "
    "In an answer, exit_code 0 is a pass, 1 a failure, and 3 means that something "
    "could not be run here, which is not a pass; `coverage` says what. Kernels run where "
    "`pk target` says. A long call answers with status `running` and a `job`: pass that to `wait`."
)
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
_CHANGES = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)
# A problem's or a submission's code can do anything, and may run on a machine that is billed.
_RUNS_CODE = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)


class _Tools:
    def __init__(self, jobs: Jobs, leaderboard: str | None) -> None:
        self._jobs, self._leaderboard = jobs, leaderboard

    async def problems(self, context: Context, name: str | None = None) -> Answer:
        """List the problems, or run the named one's code for its inputs, cases and tolerance."""
        if name:
            return await self._call(context, "problems show", [name])
        shape = rows_with("problems", "name", "board", "gpus", "ended")
        return await self._call(context, "problems show", [], shape)

    async def new(
        self,
        context: Context,
        problem: str,
        lang: Literal["torch", "triton", "cuda", "cute", "helion"] = "torch",
        output: Output = None,
        gpu: str | None = None,
    ) -> Answer:
        """Write a submission that already passes."""
        return await self._call(context, "new", [problem], lang=lang, output=output, gpu=gpu)

    async def check(
        self,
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
        """Check a file against the reference and time it. `change` compares with its best run."""
        options = {"note": note, "case": cases, "no_bench": not bench, "sanitize": sanitize}
        return await self._call(
            context, "check", [file], brief=True, full=full, gpu=gpu, problem=problem, **options
        )

    async def audit(
        self,
        context: Context,
        file: File,
        budget_seconds: float | None = None,
        fresh: Annotated[bool, Field(description="Start over. Otherwise it resumes.")] = False,
        gpu: Card = None,
        problem: Problem = None,
    ) -> Answer:
        """Search the generator's other inputs for one that a file gets wrong."""
        options = {"budget": budget_seconds, "fresh": fresh, "gpu": gpu, "problem": problem}
        return await self._call(context, "audit", [file], brief=True, **options)

    async def diff(
        self,
        context: Context,
        file: File,
        case: Case = None,
        gpu: Card = None,
        problem: Problem = None,
    ) -> Answer:
        """Show where and how a file's output differs from the reference."""
        return await self._call(
            context, "diff", [file], brief=True, case=case, gpu=gpu, problem=problem
        )

    async def compare(
        self,
        context: Context,
        a: File,
        b: File,
        note: Note = None,
        cases: Cases = None,
        rounds: int | None = None,
        gpu: Card = None,
        problem: Problem = None,
    ) -> Answer:
        """Say whether b is faster than a. With no GPU it gives `counts`, which are not times."""
        options = {"note": note, "case": cases, "rounds": rounds, "gpu": gpu, "problem": problem}
        return await self._call(context, "compare", [a, b], brief=True, **options)

    async def bench(
        self,
        context: Context,
        file: File,
        note: Note = None,
        cases: Cases = None,
        with_compile: Annotated[bool, Field(description="Time torch.compile too.")] = False,
        problem: Problem = None,
    ) -> Answer:
        """Time every benchmark case, scored or not, beside PyTorch. Kernels need a GPU for it."""
        options = {"note": note, "case": cases, "no_compile": not with_compile, "problem": problem}
        return await self._call(context, "bench", [file], brief=True, **options)

    async def asm(
        self,
        context: Context,
        file: File,
        other: Annotated[str | None, Field(description="A second file, for a diff.")] = None,
        kernel: Annotated[
            str | None, Field(description="List the code of kernels with this in their name.")
        ] = None,
        start: Annotated[int, Field(ge=0, description="The listing's first line.")] = 0,
        ptx: bool = False,
        case: Case = None,
        gpu: Card = None,
        problem: Problem = None,
    ) -> Answer:
        """Give each kernel's registers, spills, occupancy and SASS or PTX. It needs no GPU."""
        files, shape = [file, other] if other else [file], with_listing(kernel, start)
        options = {"ptx": ptx, "case": case, "gpu": gpu, "problem": problem}
        return await self._call(context, "asm", files, shape, **options)

    async def profile(
        self,
        context: Context,
        file: File,
        case: Case = None,
        gpu: Card = None,
        note: Note = None,
        problem: Problem = None,
    ) -> Answer:
        """Name what limits a file's kernels, and its costliest lines. It needs no GPU."""
        return await self._call(
            context, "profile", [file], brief=True, case=case, gpu=gpu, note=note, problem=problem
        )

    async def tune(
        self,
        context: Context,
        file: File,
        output: Output = None,
        budget_seconds: float | None = None,
        trials: int | None = None,
        cases: Cases = None,
        note: Note = None,
        dry_run: bool = False,
        fresh: Annotated[bool, Field(description="Reuse no earlier trial.")] = False,
        gpu: Card = None,
        problem: Problem = None,
    ) -> Answer:
        """Search the knobs that comments like `// %CHOICE% BLOCK block 128,256` declare.

        With no GPU it only rules out broken variants, which a later search then leaves out.
        """
        search = {"output": output, "budget": budget_seconds, "trials": trials, "case": cases}
        rest = {"note": note, "dry_run": dry_run, "fresh": fresh, "gpu": gpu, "problem": problem}
        return await self._call(context, "tune", [file], brief=True, **search, **rest)

    async def history(
        self,
        context: Context,
        file: str | None = None,
        note: str | None = None,
        problem: str | None = None,
        best: bool = False,
        limit: Annotated[int, Field(ge=1, le=200)] = 10,
    ) -> Answer:
        """List past runs, the newest first. `file` and `note` match any part."""
        options = {"file": file, "note": note, "problem": problem, "best": best, "limit": limit}
        return await self._call(context, "history", [], with_short_runs, **options)

    async def history_cases(
        self,
        context: Context,
        problem: str | None = None,
        file: Annotated[str | None, Field(description="Any part of the path.")] = None,
        gpu: str | None = None,
        limit: Annotated[int, Field(ge=1, le=50, description="Recent versions.")] = 5,
    ) -> Answer:
        """Give each scored case's time in each version, here and on the server."""
        options = {"problem": problem, "file": file, "gpu": gpu, "limit": limit}
        return await self._call(context, "history cases", brief=True, **options)

    async def history_show(self, context: Context, run: Run) -> Answer:
        """Give one past run's findings and figures, and what the server said of it."""
        return await self._call(context, "history show", [run], brief=True)

    async def history_diff(self, context: Context, old: Run, new: Run) -> Answer:
        """Show how the source changed from one run to another."""
        return await self._call(context, "history diff", [old, new], with_short_diff)

    async def history_restore(
        self,
        context: Context,
        run: Run,
        output: Annotated[
            str | None,
            Field(description="A file, or a folder for separate files, under the server's."),
        ] = None,
        base: Annotated[bool, Field(description="For a search, the untuned file.")] = False,
        overwrite: bool = False,
    ) -> Answer:
        """Write a past run's source, by default to a new file."""
        options = {"output": output, "base": base, "force": overwrite}
        return await self._call(context, "history restore", [run], **options)

    async def pack(
        self,
        context: Context,
        file: File,
        output: Output = None,
        gpu: str | None = None,
        overwrite: bool = False,
        problem: Problem = None,
    ) -> Answer:
        """Write one uploadable file, and test it as the server will."""
        if not output:
            _require_inside(str(Path(file).parent))  # the packed file goes beside its source
        options = {"output": output, "gpu": gpu, "force": overwrite, "problem": problem}
        return await self._call(context, "pack", [file], brief=True, **options)

    async def submit(
        self,
        context: Context,
        file: File,
        mode: Literal["test", "benchmark", "leaderboard"] = "test",
        gpu: str | None = None,
        note: Note = None,
        wait_for_quota: Annotated[
            bool, Field(description="If the quota is spent, upload once it allows.")
        ] = False,
        problem: Problem = None,
    ) -> Answer:
        """Upload a file under the user's account. Runs have a quota; ranked ones are public.

        `benchmark` gives the server's times, and `change` against the file's best run there.
        """
        order = {"mode": mode, "gpu": gpu, "wait_for_quota": wait_for_quota}
        options = {**order, "note": note, "problem": problem}

        def with_server(answer: Answer) -> Answer:
            return answer | {"server": self._leaderboard}

        return with_server(
            await self._call(context, "submit", [file], with_server, brief=True, **options)
        )

    async def _call(
        self,
        context: Context,
        command: str,
        arguments: Sequence[object] = (),
        shape: Callable[[Answer], Answer] = lambda answer: answer,
        /,
        **options: object,
    ) -> Answer:
        if output := options.get("output"):
            _require_inside(str(output))
        return await self._jobs.run(
            context, CommandJob(Command(command, arguments, options), shape)
        )


def _require_inside(path: str) -> None:
    if "\0" in path or not Path(os.path.realpath(path)).is_relative_to(Path.cwd()):
        raise ToolError(
            f"Tools write only under {Path.cwd()}, and {path!r} is not. Name an `output` there."
        )


def make_server(leaderboard: str | None, wait_seconds: float) -> MCPServer:
    """`submit` is offered only with a `leaderboard`, the URL that it uploads to."""
    server = MCPServer("popcorn-kit", instructions=_INSTRUCTIONS, version=__version__)
    jobs = Jobs(wait_seconds)
    tools = _Tools(jobs, leaderboard)
    hints: dict[Callable[..., object], ToolAnnotations] = {
        tools.problems: _RUNS_CODE,
        tools.new: _ADDS,
        tools.check: _RUNS_CODE,
        tools.audit: _RUNS_CODE,
        tools.diff: _RUNS_CODE,
        tools.compare: _RUNS_CODE,
        tools.bench: _RUNS_CODE,
        tools.profile: _RUNS_CODE,
        tools.asm: _RUNS_CODE,
        tools.tune: _RUNS_CODE,
        tools.history: _READS,
        tools.history_cases: _READS,
        tools.history_show: _READS,
        tools.history_diff: _READS,
        tools.history_restore: _CHANGES,
        tools.pack: _RUNS_CODE,
        jobs.wait: _READS,
        jobs.cancel: _CHANGES,
    }
    for tool, annotations in hints.items():
        server.add_tool(tool, annotations=annotations)
    if leaderboard:
        description = f"{tools.submit.__doc__} It goes to {leaderboard}."
        server.add_tool(tools.submit, description=description, annotations=_RUNS_CODE)
    return server
