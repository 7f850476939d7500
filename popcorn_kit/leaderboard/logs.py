"""The cases in an evaluator's result log, whose values are all text."""

import re

from popcorn_kit.leaderboard.replies import LogEntries
from popcorn_kit.model.job import RemoteCase
from popcorn_kit.model.stats import logged_us

_KEY = re.compile(r"(test|benchmark)\.([0-9]{1,6})\.(\w+)")
_KNOWN = ("check", "test-count", "benchmark-count")


def cases_in(log: LogEntries) -> tuple[RemoteCase, ...]:
    grouped: dict[tuple[str, int], LogEntries] = {}
    for key, value in log.items():
        if match := _KEY.fullmatch(key):
            grouped.setdefault((match[1], int(match[2])), {})[match[3]] = value
    return tuple(_case(grouped[each], log.get("check") == "pass") for each in sorted(grouped))


def stray_lines(log: LogEntries) -> list[str]:
    """The server splits every line at a colon, so an error's later lines become keys."""
    strays = [pair for pair in log.items() if not (pair[0] in _KNOWN or _KEY.fullmatch(pair[0]))]
    return [f"{key}: {value}" if value else key for key, value in strays]


def _case(fields: LogEntries, has_passed: bool) -> RemoteCase:
    times = [logged_us(fields.get(name, "")) for name in ("mean", "err", "best", "worst")]
    spec, message = fields.get("spec", ""), fields.get("error") or fields.get("message", "")
    if fields.get("status", "pass") != "pass":
        return RemoteCase(spec, "fail", message)
    is_over = "status" in fields or "mean" in fields or has_passed
    return RemoteCase(spec, "pass" if is_over else "unfinished", message, *times)
