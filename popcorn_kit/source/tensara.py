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
    """The file as the kit checks it, with its lines where the user has them, and as it is sent."""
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
    whole, _ = with_headers(source, path)
    if _TORCH.search(without_comments(whole)):
        raise KitError(f"{path} uses torch's headers, which Tensara lacks. Pass raw pointers.")
    if site_of(path, source) != "tensara":
        entry = problem.adapters["tensara"].with_suffix(".cu").read_text("utf-8-sig")
        source = f"{source.rstrip()}\n\n{entry.replace('LAUNCHER', _launcher(whole, entry, path))}"
    made = submission_of(path, source.encode(), problem)
    if BASE in whole:
        made = made.with_edits(Template(made.sources).base())
    text, _ = with_headers(made.source, path, made.bundle.inlined)
    return replace(made, upload_suffix=".cu"), text


def _launcher(code: str, entry: str, path: Path) -> str:
    """The last host function that takes what `solution` does. A check shows whether it fits."""

    def pointers(parameters: list[str]) -> list[bool]:
        return ["*" in each for each in parameters]

    ((_, wanted),) = host_functions(entry)
    fitting = [name for name, given in host_functions(code) if pointers(given) == pointers(wanted)]
    if not fitting:
        raise KitError(
            f"{path} has no host function that takes ({', '.join(wanted)}). "
            "Add one that launches the kernel."
        )
    return fitting[-1]
