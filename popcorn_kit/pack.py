"""Pack a submission into one uploadable file."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.files import require_free, require_python_name, write_atomically
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.execbench import SITE
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.rules import apply_rules
from popcorn_kit.source.submission import Submission, read_submission
from popcorn_kit.source.submission.headers import intended_directives
from popcorn_kit.source.submission.limits import MAX_BYTES, read_bytes, too_large
from popcorn_kit.source.tensara import for_tensara

__all__ = ["Options", "Packed", "Result", "RunContext", "pack"]

_SUFFIXES = {"popcorn": "_packed.py", "tensara": "_tensara.cu", "sol-execbench": "_packed.json"}
SITES = {"tensara": "Tensara", "sol-execbench": SITE}
# A packed file ends with a hash of its text. If that still matches, the file is safe to overwrite.
_SEAL = re.compile(r"^(?:#|//) Packed by popcorn-kit \(([0-9a-f]{16})\)\.\n\Z", re.MULTILINE)


@dataclass(frozen=True)
class Packed:
    output: Path | None  # None if the submission failed, so nothing was written
    gpu: str
    result: Result
    checked: bool
    notes: tuple[str, ...] = ()
    site: str = "popcorn"


def pack(
    path: str | Path,
    output: str | Path | None = None,
    options: Options | None = None,
    *,
    gpu: str | None = None,
    check: bool = True,
    force: bool = False,
    site: str | None = None,
    context: RunContext | None = None,
) -> Packed:
    """Write the packed file, unless it breaks the server's rules or fails its check."""
    if isinstance(output, Options):
        raise TypeError("pack() takes the output second. Pass the options as options=...")
    path = Path(path)
    output = None if output is None else Path(output)
    options, context = replace(options or Options(), build="exact"), context or RunContext()
    submission = read_submission(path, options.problem)
    problem = submission.problem
    site = _format(site, problem)
    target = output or path.with_name(path.stem + _SUFFIXES[site])
    if site == "popcorn":
        require_python_name(target)
    elif target.suffix != (suffix := Path(_SUFFIXES[site]).suffix):
        raise KitError(
            f"{SITES[site]} takes a {suffix} file, not {target.name!r}. Name one with -o."
        )
    if submission.has_file(target):
        raise KitError(f"{target} is the submission's own source. Name another file with -o.")
    require_free(target, force or (output is None and _is_sealed(target)))
    chosen = problem.gpu(gpu or next(iter(submission.named_gpus), problem.default_gpu))

    if site != "popcorn" and submission.flaw:
        log = Log(submission, options, context, [submission.flaw])
        return Packed(None, chosen, result_of(log), False, site=site)
    if site == "sol-execbench":
        # Other sites' files need not wait for pydantic.
        from popcorn_kit.source.submission.packed_solution import for_execbench

        packed, text = for_execbench(submission, gpu and chosen)
        packed = packed.for_card(gpu)
    elif site == "tensara":
        packed, text = for_tensara(submission)
        text = _sealed(_SEAL.sub("", text).rstrip() + "\n\n", "//")
    else:
        packed = submission if submission.is_broken else with_canonical_header(submission, chosen)
        text = packed.bundle.text
    result = result_of(Log(packed, options, context, apply_rules(packed, context.progress)))
    checked = check and result.verdict != "fail"
    if checked:
        result = evaluate(packed, options, context)
    if result.verdict == "fail" or (submission.flaw and check) or not submission.is_self_contained:
        return Packed(None, chosen, result, checked, site=site)
    write_atomically(target, text.encode())
    notes = destination_notes(submission, chosen, gpu) if site == "popcorn" else ()
    return Packed(target, chosen, result, checked, notes, site)


def _format(asked: str | None, problem: Problem) -> str:
    site = (asked or ("sol-execbench" if problem.execbench else "popcorn")).lower()
    if site not in _SUFFIXES:
        raise KitError(f"Unknown format {asked!r}. Choose one of: {', '.join(_SUFFIXES)}.")
    if problem.execbench and site != "sol-execbench":
        raise KitError(f"{problem.name} is a {SITE} problem. Use --format sol-execbench.")
    return site


def with_canonical_header(submission: Submission, gpu: str) -> Submission:
    """Return the submission with its directives replaced by a header that both parsers accept."""
    text = _SEAL.sub("", submission.bundle.text)
    dropped = {directive.line for directive in intended_directives(text)}
    lines = zip(text.split("\n"), submission.bundle.origins, strict=False)
    body = [pair for number, pair in enumerate(lines, 1) if number not in dropped]
    while body and not body[-1][0].strip():
        body.pop()
    header = [f"#!POPCORN leaderboard {submission.problem.header_name}", f"#!POPCORN gpu {gpu}"]
    text = _sealed("\n".join([*header, *(line for line, _ in body), "", ""]), "#")
    origins = (*[(submission.path, 1)] * len(header), *(origin for _, origin in body))
    flaw = too_large(submission.path).finding if len(text.encode()) > MAX_BYTES else submission.flaw
    bundle = replace(submission.bundle, text=text, origins=origins)
    packed = replace(submission, saved=text, bundle=bundle, upload_suffix=".py", flaw=flaw)
    # A file written for another site must follow the board's rules if it goes to a board.
    return replace(packed, adapter=None) if submission.problem.board else packed


def destination_notes(submission: Submission, chosen: str, asked: str | None) -> tuple[str, ...]:
    """Return notes for the user if the GPU was ambiguous or the problem has no board."""
    notes = []
    if not asked and len(submission.named_gpus) != 1:
        named = " and ".join(submission.named_gpus) or "no GPU"
        notes.append(f"The header names {named}, so this is for {chosen}. --gpu chooses another.")
    if not submission.problem.board:
        notes.append(f"{submission.problem.name} has no leaderboard to upload it to.")
    if submission.problem.has_ended:
        notes.append(
            f"Its board is closed: the deadline was {submission.problem.deadline:%Y-%m-%d}."
        )
    return tuple(notes)


def _sealed(text: str, comment: str) -> str:
    return f"{text}{comment} Packed by popcorn-kit ({_digest(text)}).\n"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_sealed(path: Path) -> bool:
    if path.suffix == ".json":
        from popcorn_kit.source.submission.packed_solution import is_sealed

        return is_sealed(path)
    text = read_bytes(path).decode(errors="replace") if path.is_file() else ""
    seal = _SEAL.search(text)
    return bool(seal and seal[1] == _digest(text[: seal.start()]))
