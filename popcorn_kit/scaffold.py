"""Render a starter submission."""

import re
from pathlib import Path

from popcorn_kit.base.files import require_free, require_python_name, write_together
from popcorn_kit.base.paths import data_folder
from popcorn_kit.base.templates import text_renderer
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import SITE, Operand
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.problem.kernelbench import STAGED_NAME
from popcorn_kit.source.reference_excerpt import Excerpt, excerpt, excerpt_of_text
from popcorn_kit.source.submission.headers import is_directive
from popcorn_kit.source.submission.limits import as_read

__all__ = ["Problem", "scaffold"]

LANGUAGES = ("torch", "triton", "cuda", "cute", "helion")
_PACKAGES = {"cute": "cutlass", "helion": "helion"}


def scaffold(
    problem: Problem,
    lang: str,
    output: str | Path | None = None,
    gpu: str | None = None,
    force: bool = False,
) -> list[Path]:
    """Write the starter, and return its files with the one to check first."""
    output = None if output is None else Path(output)
    lang = lang.lower()
    if lang not in LANGUAGES:
        raise KitError(f"Unknown language {lang!r}. Choose one of: {', '.join(LANGUAGES)}.")
    if lang in ("cuda", "cute") and problem.evaluator and problem.evaluator.captures_graphs:
        raise KitError(
            f"{problem.name} captures each call in a CUDA graph, which a launch on the default "
            "stream breaks, and the server refuses a file that names another. Use --lang triton."
        )
    if problem.execbench:
        texts = _solution_starter(problem, lang, gpu and problem.gpu(gpu))
    else:
        texts = _starter(problem, lang, problem.gpu(gpu or problem.default_gpu))
    suffix = next(iter(texts))
    output = output or Path(f"{problem.name}_{lang}{suffix}")
    if not problem.execbench:
        require_python_name(output)
    elif output.suffix != suffix:
        raise KitError(f"This starter is a {suffix} file, not {output.name!r}. Name one with -o.")
    files = {output.with_suffix(suffix): text for suffix, text in texts.items()}
    for path in files:
        require_free(path, force)
    write_together({path: text.encode() for path, text in files.items()})
    return list(files)


def _starter(problem: Problem, lang: str, gpu: str) -> dict[str, str]:
    """Return the starter's texts by file suffix.

    A problem without a template of its own gets its board's sample if that is in the DSL that was
    asked for, and otherwise a starter made from its reference, or from its torch starter.
    """
    folder = data_folder("templates") / "starters"
    renderer = text_renderer(folder)
    extension = re.sub(r"\W|^(?=\d)", "_", problem.name, flags=re.ASCII)
    context = {"problem": problem, "gpu": gpu, "extension": extension, "launcher": "launch"}
    kind = problem.name if problem.has_contract else f"boards/{problem.board}"
    if not (folder / kind / f"{lang}.py.j2").exists():
        has_own_torch = (folder / kind / "torch.py.j2").exists()
        in_torch = _starter(problem, "torch", gpu)[".py"] if has_own_torch else None
        outline = excerpt_of_text(in_torch, "custom_kernel") if in_torch else _outline(problem)
        if outline is None or _is_in(lang, _sample_text(problem)):
            header = renderer.get_template("header.j2").render(context)
            return {".py": header + _sample(problem, lang)}
        kind, context["outline"] = "_any", outline
    return {
        template.suffixes[0]: renderer.get_template(f"{kind}/{template.name}").render(context)
        for template in sorted((folder / kind).glob(f"{lang}.*.j2"), reverse=True)
    }


def _solution_starter(problem: Problem, lang: str, gpu: str | None) -> dict[str, str]:
    """A SOL-ExecBench solution made from its reference: in Python, or in CUDA with a binding."""
    assert problem.execbench
    definition = problem.execbench.definition
    if lang == "helion":
        raise KitError(f"{SITE} has no Helion. Use --lang torch, triton, cuda or cute.")
    if lang == "cuda" and any(each.axes is None for each in definition.outputs):
        raise KitError(f"{problem.name} has a scalar output. Start from --lang triton.")
    context = {
        "problem": problem,
        "gpu": gpu,
        "outline": excerpt_of_text(as_read(problem.execbench.reference), "run"),
        "arguments": ", ".join(each.name for each in definition.inputs),
        "inputs": list(map(_cpp_parameter, definition.inputs)),
        "outputs": list(map(_cpp_parameter, definition.outputs)),
        "launcher": "launch_kernel",  # torch's headers have a `launch`, which forbids a quick build
        "output_names": ascii([each.name for each in definition.outputs]),
    }
    renderer = text_renderer(data_folder("templates") / "starters")

    def rendered(name: str) -> str:
        return renderer.get_template(name).render(context, comment="//" if lang == "cuda" else "#")

    if lang != "cuda":
        return {".py": rendered(f"_any/{lang}.py.j2")}
    kernel = rendered("header.j2") + rendered("_any/cuda.cu.j2")
    return {".cu": kernel, ".cpp": rendered("_any/binding.cpp.j2")}


def _cpp_parameter(operand: Operand) -> tuple[str, str]:
    """Its type and name. The underscore keeps a name such as `new` from being a keyword."""
    scalar = {"bool": "bool"}.get(operand.dtype, "int64_t" if "int" in operand.dtype else "double")
    name = re.sub(r"\W", "_", operand.name, flags=re.ASCII)
    return scalar if operand.axes is None else "torch::Tensor", f"{name}_"


def _outline(problem: Problem) -> Excerpt | None:
    if STAGED_NAME in problem.files:
        return excerpt(problem.files[STAGED_NAME], "Model")
    reference = problem.files.get("reference.py")
    return excerpt(reference, "ref_kernel") if reference and problem.needs_custom_kernel else None


def _sample_text(problem: Problem) -> str:
    sample = problem.location and problem.location / "submission.py"
    return sample.read_text("utf-8-sig", "replace") if sample and sample.is_file() else ""


def _is_in(lang: str, text: str) -> bool:
    return lang in _PACKAGES and bool(re.search(rf"(?m)^import {_PACKAGES[lang]}\b", text))


def _sample(problem: Problem, lang: str) -> str:
    """Return the submission.py in the problem's folder, without its header."""
    text = _sample_text(problem)
    if not (text and (lang == "torch" or _is_in(lang, text))):
        remedy = "Use --lang torch" if text else "Write one by hand"
        raise KitError(f"{problem.name} has no ref_kernel to make a {lang} starter of. {remedy}.")
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if not is_directive(line)).lstrip("\n")
