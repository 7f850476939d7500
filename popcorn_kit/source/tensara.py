"""Making a file for Tensara out of a submission whose kernel is in a .cu file."""

import re
from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.cuda.source_text import host_functions, without_comments
from popcorn_kit.errors import KitError
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.knobs.directives import BASE
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.adapters import is_cuda, site_of, with_headers
from popcorn_kit.source.submission.reading import submission_of

_TORCH = re.compile(r"#\s*include\s*[<\"](?:torch|ATen|c10|pybind11)/")


def for_tensara(submission: Submission) -> tuple[Submission, str]:
    """The Tensara submission to check, and the text to upload.

    The submission keeps the user's line numbers. The text has the local headers inlined.
    """
    problem = submission.problem
    if "tensara" not in problem.adapters:
        raise KitError(f"{problem.name} is no Tensara problem. --format tensara is for conv1d.")
    files = [path for path in submission.sources if is_cuda(path)]
    if not files:
        raise KitError(
            f"{submission.path} has no .cu file. Move the kernel and its launch into one, "
            f"as `pk new {problem.name} --lang cuda` does."
        )
    path = files[0]
    source = submission.sources[path]
    expanded, _ = with_headers(source, path)
    if _TORCH.search(without_comments(expanded)):
        raise KitError(f"{path} uses torch's headers, which Tensara lacks. Pass raw pointers.")
    if site_of(path, source) != "tensara":
        entry = problem.adapters["tensara"].with_suffix(".cu").read_text("utf-8-sig")
        entry = entry.replace("LAUNCHER", _launcher(expanded, entry, path))
        source = f"{source.rstrip()}\n\n{entry}"
    converted = submission_of(path, source.encode(), problem)
    if BASE in expanded:
        converted = converted.with_edits(Template(converted.sources).base())
    text, _ = with_headers(converted.source, path, converted.bundle.inlined)
    return replace(converted, upload_suffix=".cu"), text


def _launcher(code: str, entry: str, path: Path) -> str:
    """The name of the last host function whose parameters match those of `solution`.

    Only their count and which are pointers are compared. Checking the file exposes a wrong guess.
    """

    def pointers(parameters: list[str]) -> list[bool]:
        return ["*" in each for each in parameters]

    ((_, wanted),) = host_functions(entry)
    matching = [name for name, given in host_functions(code) if pointers(given) == pointers(wanted)]
    if not matching:
        raise KitError(
            f"{path} has no host function that takes ({', '.join(wanted)}). "
            "Add one that launches the kernel."
        )
    return matching[-1]
