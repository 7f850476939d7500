"""Rules on an upload's name and text."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES, host_functions, without_comments
from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.inlining import FILE_ERRORS, HOW_TO_READ
from popcorn_kit.source.submission.liveness import live_nodes

BANNED_WORD = "stream"
_NOT_ON_TENSARA = re.compile(r"\b(?:thrust(?=::|/)|std::(?:stable_)?sort\b|qsort\b)")
_QUOTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([\w./ -]{1,200})"', re.MULTILINE)


def file_name(submission: Submission) -> Iterator[Finding]:
    if submission.upload_suffix != ".py":
        message = "The server takes only a lower-case .py ending. `pk pack` fixes this."
        yield Finding("file-name", message, "warn")


def entry_point(submission: Submission) -> Iterator[Finding]:
    problem = submission.problem
    if problem.needs_custom_kernel and "custom_kernel" not in submission.bundle.text:
        message = "The file has no custom_kernel(data). Define it."
        if "kernelbench" in problem.adapters:
            message = "The file has neither custom_kernel(data) nor a class ModelNew. Define one."
        elif "ModelNew" in submission.source:
            message = f"{problem.name} takes no ModelNew. Define custom_kernel(data)."
        yield Finding("no-custom-kernel", message)


def unresolved_includes(submission: Submission) -> Iterator[Finding]:
    """Warn of quoted includes that look like the user's own headers but match no local file."""
    unresolved = set(_QUOTED_INCLUDE.findall(submission.bundle.text))
    for path, source in submission.sources.items():
        for include in _QUOTED_INCLUDE.finditer(source):
            first, slash, _ = include[1].partition("/")
            if slash:
                is_own = bool(first) and (path.parent / first).is_dir()
            else:
                is_own = first.endswith(".cuh")
            if is_own and include[1] in unresolved:
                message = f"There is no {include[1]} to inline, and the server will not have it."
                line = source.count("\n", 0, include.start()) + 1
                yield Finding("local-file", message, "warn", file=str(path), line=line)


def banned_word(submission: Submission) -> Iterator[Finding]:
    bundle = submission.bundle
    if BANNED_WORD not in bundle.text.lower():
        return
    message = (
        f"The server refuses any file with the letters {BANNED_WORD!r}, even in a comment. "
        "Launch on the default CUDA stream, print with <cstdio>, and reword comments."
    )
    for path, source in (bundle.inlined | bundle.own_texts).items():
        for number, text in enumerate(source.split("\n"), 1):
            if BANNED_WORD in text.lower():
                detail = text.strip()[:200]
                yield Finding("banned-word", message, file=str(path), line=number, detail=detail)


def refused_by_tensara(submission: Submission) -> Iterator[Finding]:
    if not (submission.adapter and submission.adapter.site == "tensara"):
        return
    for path, source in submission.sources.items():
        if word := _NOT_ON_TENSARA.search(without_comments(source)):
            message = f"Tensara refuses a file that uses {word[0]}. Do without it."
            line = source.count("\n", 0, word.start()) + 1
            yield Finding("banned-word", message, file=str(path), line=line)


def tensara_signature(submission: Submission) -> Iterator[Finding]:
    """Tensara refuses a `solution` whose number of parameters is not the problem's."""
    entry = submission.problem.adapters.get("tensara")
    if not (entry and submission.adapter and submission.adapter.site == "tensara"):
        return
    if not entry.with_suffix(".cu").is_file():
        return
    ((_, wanted),) = host_functions(entry.with_suffix(".cu").read_text("utf-8-sig"))
    for name, given in host_functions(submission.source):
        if name == "solution" and len(given) != len(wanted):
            message = (
                f"Tensara refuses a solution with {len(given)} parameters. "
                f"It takes ({', '.join(wanted)})."
            )
            # All of a .cu file's bundle maps to its entry point.
            yield submission.at(1, Finding("no-custom-kernel", message))


def local_files(submission: Submission) -> Iterator[Finding]:
    """Report a string that names a local source file which was not inlined.

    This catches uses that `Inliner` does not recognise, such as a file name in a subprocess call.
    """
    known = {path.resolve() for path in (*submission.sources, *submission.bundle.written)}
    for node in live_nodes(submission.tree, FILE_ERRORS):
        if not (isinstance(node, ast.Constant) and isinstance(name := node.value, str)):
            continue
        if len(name) > 200 or not name.isprintable() or Path(name).is_absolute():
            continue
        file = submission.origin(node.lineno)[0].parent / name
        is_source = file.suffix.lower() in SOURCE_SUFFIXES
        is_module = file.suffix == ".py" and name not in (
            *submission.problem.files,
            "submission.py",
        )
        if (is_source or is_module) and file.is_file() and file.resolve() not in known:
            remedy = (
                "Load it with an import statement."
                if is_module
                else (
                    f"Read it with {HOW_TO_READ} and pass the text to load_inline, or list "
                    "each path in the sources of cpp_extension.load."
                )
            )
            message = (
                f"The server gets only this file, and {name} is used in a way that cannot be "
                f"inlined. {remedy}"
            )
            yield submission.at(node.lineno, Finding("local-file", message))
