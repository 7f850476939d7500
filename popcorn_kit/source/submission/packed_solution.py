"""A solution as the one JSON file that SOL-ExecBench takes."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import SITE
from popcorn_kit.source.execbench.json_files import read_text
from popcorn_kit.source.submission.limits import as_read
from popcorn_kit.source.submission.plain_solution import hardware_for
from popcorn_kit.source.submission.record import Submission
from popcorn_kit.source.submission.solution import SolutionSubmission, from_solution, untuned

# The description ends with a hash of the rest. If that matches, the file is safe to overwrite.
_SEAL = re.compile(r" ?Packed by popcorn-kit \(([0-9a-f]{16})\)\.\Z")


def for_execbench(submission: Submission, gpu: str | None) -> tuple[Submission, str]:
    """The solution to check, and the text to upload. `gpu` replaces its target hardware."""
    if not isinstance(submission, SolutionSubmission):
        raise KitError(f"{submission.problem.name} is no {SITE} problem. Leave out --format.")
    assert submission.problem.execbench
    solution = untuned(submission.solution)
    spec = solution.fields.spec
    if gpu:
        spec = spec.model_copy(update={"target_hardware": hardware_for([gpu])})
    own = _SEAL.sub("", solution.fields.description or "")
    name = submission.problem.execbench.definition.name
    fields = solution.fields.model_copy(
        update={"spec": spec, "definition": name, "description": own}
    )
    texts = {name: as_read(text) for name, text in solution.texts.items()}  # Python refuses a BOM
    solution = replace(solution, fields=fields, texts=texts)
    content = json.loads(solution.as_json())
    content["description"] = f"{own} Packed by popcorn-kit ({_digest(content)}).".removeprefix(" ")
    packed = from_solution(submission.path, solution, submission.problem)
    return packed, json.dumps(content, indent=2) + "\n"


def is_sealed(path: Path) -> bool:
    with suppress(KitError, ValueError, LookupError, TypeError, RecursionError):
        content = json.loads(read_text(path))
        if seal := _SEAL.search(description := content["description"]):
            return seal[1] == _digest(content | {"description": description[: seal.start()]})
    return False


def _digest(content: object) -> str:
    return hash_of(content)[:16]
