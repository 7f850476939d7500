"""Reading the cases from an evaluator's result log, in which every value is a string."""

import re

from popcorn_kit.leaderboard.replies import LogEntries
from popcorn_kit.model.job import RemoteCase
from popcorn_kit.model.stats import logged_us

_KEY = re.compile(r"(test|benchmark)\.([0-9]{1,6})\.(\w+)")
_SUMMARY_KEYS = ("check", "test-count", "benchmark-count")


def cases_in(log: LogEntries) -> tuple[RemoteCase, ...]:
    grouped: dict[tuple[str, int], LogEntries] = {}
    for key, value in log.items():
        if match := _KEY.fullmatch(key):
            grouped.setdefault((match[1], int(match[2])), {})[match[3]] = value
    return tuple(_case(grouped[each], log.get("check") == "pass") for each in sorted(grouped))


def stray_lines(log: LogEntries) -> list[str]:
    """The log entries that belong to no case, rejoined into lines.

    The server splits every line at a colon, so the later lines of a multi-line error become keys.
    """
    strays = [key for key in log if not (key in _SUMMARY_KEYS or _KEY.fullmatch(key))]
    return [f"{key}: {log[key]}" if log[key] else key for key in strays]


def _case(fields: LogEntries, run_passed: bool) -> RemoteCase:
    times = [logged_us(fields.get(name, "")) for name in ("mean", "err", "best", "worst")]
    spec = fields.get("spec", "")
    message = fields.get("error") or fields.get("message", "")
    if fields.get("status", "pass") != "pass":
        return RemoteCase(spec, "fail", message)
    is_finished = "status" in fields or "mean" in fields or run_passed
    return RemoteCase(spec, "pass" if is_finished else "unfinished", message, *times)
