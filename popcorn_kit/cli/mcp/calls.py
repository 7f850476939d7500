"""Running one command for a tool call.

Each call is a process of its own. So it meets current code, ends on a cancellation as on Ctrl-C,
and leaves no target in use while the server waits.
"""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import Process
from anyio.streams.text import TextReceiveStream
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from popcorn_kit.base.paths import python_running
from popcorn_kit.cli.shared.console import ALL_PROGRESS, JSON_WARNINGS

Answer = dict[str, Any]
_STOP_SECONDS, _MAX_CHARACTERS = 10, 20_000
_running: set[Process] = set()


def stop_calls_on_sigterm() -> None:
    """A command that outlived the server would keep the GPU busy for nobody."""

    def stop(number: int, frame: object) -> None:
        for process in _running:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGINT)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    signal.signal(signal.SIGTERM, stop)
    # A shell's background job ignores SIGINT. Commands would inherit that, but not a handler.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


async def call(
    context: Context, command: str, arguments: Sequence[object] = (), /, **options: object
) -> Answer:
    """The command's JSON with its `exit_code`. Unusable input is an error of the tool."""
    words = [*command.split(), "--json", *_flags(options), "--", *map(str, arguments)]
    if any("\0" in word for word in words) or sum(map(len, words)) > _MAX_CHARACTERS:
        raise ToolError(f"Arguments may have {_MAX_CHARACTERS:,} characters in all, and no NUL.")
    stdout, lines = bytearray(), list[str]()
    async with await anyio.open_process(
        [*python_running("popcorn_kit.__main__"), *words],
        stdin=subprocess.DEVNULL,
        env=os.environ
        | dict.fromkeys((ALL_PROGRESS, JSON_WARNINGS, "PYTHONUTF8", "NO_COLOR"), "1"),
    ) as process:
        _running.add(process)
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_report_progress, process, context, lines)
                assert process.stdout
                async for chunk in process.stdout:
                    stdout += chunk
            await process.wait()
        finally:
            await _interrupt(process)
            _running.remove(process)
    answer: Answer = json.loads(stdout) if stdout else {"error": "\n".join(lines[-3:])}
    if "error" in answer:
        raise ToolError(answer["error"])
    warnings = list(filter(None, map(_warning_in, lines)))
    return answer | {"exit_code": process.returncode} | ({"warnings": warnings} if warnings else {})


def _warning_in(line: str) -> str | None:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(line)["warning"])
    return None


def _flags(options: Mapping[str, object]) -> list[str]:
    """Joined by `=`, so that no value is read as an option."""
    flags = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        values = given if isinstance(given, list) else [given]
        wanted = (value for value in values if value is not None and value is not False)
        flags += [flag if value is True else f"{flag}={value}" for value in wanted]
    return flags


async def _report_progress(process: Process, context: Context, lines: list[str]) -> None:
    assert process.stderr
    rest = ""
    async for text in TextReceiveStream(process.stderr, errors="replace"):
        *complete, rest = (rest + text).split("\n")
        lines += complete
        if complete:
            await context.report_progress(
                len(lines), message=_warning_in(complete[-1]) or complete[-1]
            )


async def _interrupt(process: Process) -> None:
    if process.returncode is None:
        with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(ProcessLookupError):
            process.send_signal(signal.SIGINT)
            await process.wait()
