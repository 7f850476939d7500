"""Replacing `#include "local.cuh"` by that file's text."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from popcorn_kit.base.cuda.source_text import without_comments
from popcorn_kit.source.submission.limits import MAX_BYTES, UnusableError, too_large

_INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*(?:"([^"\0]+)"|<([^>\0]+)>)')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_MAX_DEPTH = 200
_CONDITIONAL = re.compile(r"[ \t]*#[ \t]*(if|endif)")


@dataclass
class IncludeExpander:
    """Expands the local includes of one source text."""

    read: Callable[[Path], str]
    search: Sequence[Path]  # the submission's own include folders
    exists: Callable[[Path], bool] = Path.is_file
    _stack: list[Path] = field(default_factory=list)  # the headers being expanded, to stop cycles
    # `#pragma once` headers that were included outside any #if, and so are never needed again.
    _included_once: set[Path] = field(default_factory=set)

    def expand(self, text: str, folder: Path, conditional: bool = False) -> str:
        lines, depth, size = [], 0, 0
        for line, code in zip(text.split("\n"), without_comments(text).split("\n"), strict=True):
            if branch := _CONDITIONAL.match(code):
                depth += 1 if branch[1] == "if" else -1
            include = _INCLUDE.match(code)
            if include and (header := self._find(include, folder)):
                # A comment may close before the directive or open after it; both parts stay.
                before, after = line[: code.index("#")], line[include.end() :]
                body = self._header(header, conditional or depth > 0).removesuffix("\n")
                line = "\n".join(part for part in (before, body, after) if part.strip())
                size += len(line)
                if size > MAX_BYTES:
                    raise too_large(header)
            lines.append(line)
        return "\n".join(lines)

    def _find(self, include: re.Match[str], folder: Path) -> Path | None:
        name = include[1] or include[2]
        if Path(name).is_absolute():
            return None
        folders = [folder, *self.search] if include[1] else self.search
        found = (Path(os.path.normpath(each / name)) for each in folders)
        return next(filter(self.exists, found), None)

    def _header(self, path: Path, conditional: bool) -> str:
        identity = path.resolve()
        if identity in self._stack or identity in self._included_once:
            return ""
        if len(self._stack) >= _MAX_DEPTH:
            message = f"Includes nest more than {_MAX_DEPTH} deep at {path}, which gcc refuses too."
            raise UnusableError("local-file", f"{message} Flatten them.", path)
        text = self.read(path)
        once = _ONCE.search(without_comments(text))
        if once:
            text = text[: once.start()] + text[once.end() :].removeprefix("\n")
            if not conditional:
                self._included_once.add(identity)
        self._stack.append(identity)
        body = self.expand(text, path.parent, conditional).removesuffix("\n")
        self._stack.pop()
        if not once:
            return body
        # `#pragma once` means nothing in the middle of a file, so a guard takes over its job.
        stem = re.sub(r"\W", "_", path.name, flags=re.ASCII).upper()
        guard = f"ONCE_{stem}_{hashlib.sha256(text.encode()).hexdigest()[:6].upper()}"
        return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif"
