"""Tool calls as jobs. Clients cancel a call after 60 s, so a longer command is polled instead."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from popcorn_kit.base.lifeline import STOP_SECONDS
from popcorn_kit.cli.mcp.command import Answer, Command

PROGRESS_SECONDS = 2.0
_POLL_SECONDS = 0.02
_MAX_BURST = 50  # of the messages that have gathered while no call was waiting
_KEPT_JOBS = 32  # finished jobs are kept, since a client may lose an answer and ask again


@dataclass
class CommandJob:
    command: Command
    shape: Callable[[Answer], Answer]  # turns the command's JSON into the tool's answer
    started: float = field(default_factory=time.monotonic)


class Jobs:
    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        self._jobs: dict[int, CommandJob] = {}
        self._numbers = itertools.count(1)

    async def run(self, context: Context, job: CommandJob) -> Answer:
        """The command's answer or, if it takes long, the job's number."""
        try:
            await _follow(context, job, self._wait_seconds)
        except BaseException:  # the client has no number by which to stop it later
            await _stop(job)
            raise
        if not job.command.is_running():
            try:
                return _outcome(job)
            finally:
                job.command.close()
        ended = [number for number, each in self._jobs.items() if not each.command.is_running()]
        for number in ended[:-_KEPT_JOBS]:
            self._jobs.pop(number).command.close()
        self._jobs[number := next(self._numbers)] = job
        return _status(number, job)

    async def wait(self, context: Context, job: int) -> Answer:
        """Wait some more for a job. The answer is its result, or that it is still running."""
        found = self._named(job)
        await _follow(context, found, self._wait_seconds)
        return _status(job, found)

    async def cancel(self, context: Context, job: int) -> Answer:
        """Stop a job as Ctrl-C would. A search keeps its trials, and an upload is not undone."""
        found = self._named(job)
        if not found.command.is_running():
            return _status(job, found)
        found.command.interrupt()
        await _follow(context, found, math.inf)  # the lifeline limits this wait
        return found.command.answer() | {"job": job, "status": "cancelled"}

    def _named(self, number: int) -> CommandJob:
        if number not in self._jobs:
            raise ToolError(f"There is no job {number}. `history` lists the runs that have ended.")
        return self._jobs[number]


async def _follow(context: Context, job: CommandJob, seconds: float) -> None:
    """Report progress until the command ends or `seconds` pass, even while it is silent."""
    command, counter, reported_at = job.command, itertools.count(1), -math.inf
    with anyio.move_on_after(seconds):
        while command.is_running():
            is_due = time.monotonic() - reported_at >= PROGRESS_SECONDS
            for message in (
                command.new_progress()[-_MAX_BURST:] or [command.latest_progress] * is_due
            ):
                await context.report_progress(next(counter), message=message)
                reported_at = time.monotonic()
            await anyio.sleep(_POLL_SECONDS)


async def _stop(job: CommandJob) -> None:
    job.command.close()
    with anyio.move_on_after(STOP_SECONDS + 1, shield=True):
        while job.command.is_running():
            await anyio.sleep(_POLL_SECONDS)


def _status(number: int, job: CommandJob) -> Answer:
    if not job.command.is_running():
        return _outcome(job) | {"job": number, "status": "ended"}
    job.command.new_progress()
    failure = job.command.first_failure
    return ({"failed": failure} if failure else {}) | {
        "job": number,
        "status": "running",
        "seconds": round(time.monotonic() - job.started),
        "progress": job.command.latest_progress,
        "next": f"Call `wait` with job={number} for the result, or `cancel` to stop it.",
    }


def _outcome(job: CommandJob) -> Answer:
    if "error" in (answer := job.command.answer()):
        raise ToolError(answer["error"])
    return job.shape(answer)
