"""Parsing the errors out of nvcc's and g++'s output."""

import re
from dataclasses import dataclass

_ERROR = re.compile(
    r"^(?P<file>[^\n]*?\.\w+)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?): "
    r"(?:fatal |catastrophic )?error[^:\n]*: (?P<text>.*)$",
    re.MULTILINE,
)
_ASSERTION = re.compile(r"#\s*error|static.assert", re.IGNORECASE)


@dataclass(frozen=True)
class CompilerError:
    file: str
    line: int
    text: str


def compiler_errors(log: str) -> list[CompilerError]:
    errors = (
        CompilerError(match["file"], int(match["nvcc"] or match["gcc"]), match["text"].strip())
        for match in _ERROR.finditer(log)
    )
    return list(dict.fromkeys(errors))


def is_failed_assertion(compiler_text: str) -> bool:
    """Whether the source itself asked for the error, by #error or static_assert."""
    return bool(_ASSERTION.search(compiler_text))
