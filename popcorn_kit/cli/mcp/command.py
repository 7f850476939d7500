"""One `pk` command, run for a tool call.

Each command is a new process. So it loads the current code, can be cancelled like a Ctrl-C, and
holds no target while the server is idle.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from mcp.server.mcpserver.exceptions import ToolError

from popcorn_kit.base.lifeline import LIFELINE
from popcorn_kit.base.paths import python_running
from popcorn_kit.cli.shared.console import ALL_PROGRESS, JSON_WARNINGS

Answer = dict[str, Any]
_MAX_CHARACTERS = 20_000


class Command:
    def __init__(
        self, name: str, arguments: Sequence[object], options: Mapping[str, object]
    ) -> None:
        words = [*name.split(), "--json", *_flags(options), "--", *map(str, arguments)]
        if any("\0" in word for word in words) or sum(map(len, words)) > _MAX_CHARACTERS:
            raise ToolError(
                f"Arguments may have {_MAX_CHARACTERS:,} characters in all, and no NUL."
            )
        # Output goes to files: a pipe could fill up between two polls.
        self._stdout, self._stderr = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._read_bytes = 0  # of stderr
        self.latest_progress = "working"
        self.first_failure: str | None = None  # of a case, which may come long before the result
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        switches = dict.fromkeys((ALL_PROGRESS, JSON_WARNINGS, "PYTHONUTF8", "NO_COLOR"), "1")
        with os.fdopen(theirs):
            self._process = subprocess.Popen(
                [*python_running("popcorn_kit.__main__"), *words],
                stdin=subprocess.DEVNULL,
                stdout=self._stdout,
                stderr=self._stderr,
                env=os.environ | switches | {LIFELINE: str(theirs)},
                pass_fds=[theirs],
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def interrupt(self) -> None:
        self._lifeline.close()

    def new_progress(self) -> list[str]:
        """The lines that the command has ended since the last call."""
        *lines, _ = _content(self._stderr, self._read_bytes).split(b"\n")
        self._read_bytes += sum(len(line) + 1 for line in lines)
        messages = []
        for line in (each.decode(errors="replace") for each in lines):
            failure = _field_in(line, "failed")
            self.first_failure = self.first_failure or failure
            self.latest_progress = failure or _field_in(line, "warning") or line
            messages.append(self.latest_progress)
        return messages

    def answer(self) -> Answer:
        """The ended command's JSON, with its `exit_code`. It has `error` if there is no result."""
        lines, status = _text(self._stderr).splitlines(), self._process.returncode
        try:
            answer: Answer = json.loads(_text(self._stdout))
        except ValueError:
            answer = {"error": "\n".join([*lines[-3:], f"The command ended with status {status}."])}
        warnings = list(filter(None, (_field_in(line, "warning") for line in lines)))
        return answer | {"exit_code": status} | ({"warnings": warnings} if warnings else {})

    def close(self) -> None:
        for file in (self._lifeline, self._stdout, self._stderr):
            file.close()


def _text(file: IO[bytes]) -> str:
    return _content(file).decode(errors="replace")


def _content(file: IO[bytes], start: int = 0) -> bytes:
    """Read without moving the offset, which the command shares."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size - start, start)


def _field_in(line: str, name: str) -> str | None:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(line)[name])
    return None


def _flags(options: Mapping[str, object]) -> list[str]:
    """The options as `--name=value` words, so that no value is mistaken for an option."""
    flags = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        values = given if isinstance(given, list) else [given]
        wanted = (value for value in values if value is not None and value is not False)
        flags += [flag if value is True else f"{flag}={value}" for value in wanted]
    return flags
