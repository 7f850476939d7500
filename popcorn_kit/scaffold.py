"""Render a starter submission."""

from pathlib import Path

import jinja2

from popcorn_kit.errors import KitError
from popcorn_kit.files import require_free, require_python_name, write_whole
from popcorn_kit.gpus import DEFAULT_GPU
from popcorn_kit.paths import data_folder
from popcorn_kit.problem import Problem

LANGUAGES = ("torch", "triton", "cuda")


def scaffold(
    problem: Problem,
    lang: str,
    output: Path | None = None,
    gpu: str | None = None,
    force: bool = False,
) -> list[Path]:
    """Write the starter, and return its files with the .py first."""
    lang = lang.lower()
    if lang not in LANGUAGES:
        raise KitError(f"Unknown language {lang!r}. Choose one of: {', '.join(LANGUAGES)}.")
    output = output or Path(f"{problem.name}_{lang}.py")
    require_python_name(output)
    folder = data_folder("templates") / "starters"
    templates = sorted((folder / problem.name).glob(f"{lang}.*.j2"), reverse=True)
    if not templates:
        raise KitError(f"{problem.name} has no {lang} starter. Copy its reference.py instead.")
    renderer = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    context = {"problem": problem, "gpu": problem.gpu(gpu or DEFAULT_GPU)}
    files = {
        output.with_suffix(template.suffixes[0]): f"{problem.name}/{template.name}"
        for template in templates
    }
    for path in files:
        require_free(path, force)
    for path, name in files.items():
        write_whole(path, renderer.get_template(name).render(context).encode())
    return list(files)
