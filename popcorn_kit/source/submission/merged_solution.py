"""Merging variants of a Python solution: each is a module, and a new entry point picks one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.submission.merge import Choice, as_tuple, variant_table
from popcorn_kit.source.submission.packed_solution import for_execbench
from popcorn_kit.source.submission.record import Submission
from popcorn_kit.source.submission.solution import SolutionSubmission, from_solution


def require_mergeable(submission: Submission, template: Template, output: Path) -> None:
    assert isinstance(submission, SolutionSubmission)
    solution = submission.solution
    edits = template.variant({knob.name: "" for knob in template.space.knobs})
    if solution.is_cpp or {each.path for each in edits} != {solution.places[solution.entry_file]}:
        raise KitError(
            "--per-case takes a Python solution whose knobs are all in its entry point's file. "
            "Move them there, or tune with --case and choose in your own code."
        )
    if output.suffix != ".json":
        raise KitError(
            f"The merged solution is a .json file, not {output.name!r}. Name one with -o."
        )


def merged_solution(
    base: Submission, choices: Sequence[Choice], expressions: Sequence[str], output: Path
) -> tuple[Submission, str]:
    """The solution to check, and its file's text. Other inputs than the choices' go to `base`."""
    assert isinstance(base, SolutionSubmission)
    solution, texts = base.solution, dict(base.solution.texts)
    stem = solution.entry_file.removesuffix(".py")
    suffix = "per_case"
    while any(suffix in name for name in texts):  # so that no new file has another's name
        suffix += "_"
    imports = []
    for number, choice in enumerate([Choice("the file as it was", "", ()), *choices]):
        module = f"{stem}_{suffix}{number}" if number else stem
        texts.setdefault(f"{module}.py", choice.text)
        function = f"import_module({module.replace('/', '.')!r}).{solution.entry_function}"
        imports.append(f"run_v{number} = {function}  # {choice.label}\n")
    texts[f"{suffix}.py"] = (
        f"from importlib import import_module\n\n{''.join(imports)}\n"
        f"{variant_table(choices, expressions, 'run')}\n\n\n"
        f"def run(*data):\n    return _VARIANTS.get({as_tuple(expressions)}, run_v0)(*data)\n"
    )
    spec = solution.fields.spec.model_copy(update={"entry_point": f"{suffix}.py::run"})
    fields = solution.fields.model_copy(update={"spec": spec})
    merged = replace(solution, fields=fields, texts=texts, places={n: output / n for n in texts})
    return for_execbench(from_solution(output, merged, base.problem), None)
