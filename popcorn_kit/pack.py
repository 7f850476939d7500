"""Make one uploadable file of a submission."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.check import evaluate
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.errors import KitError
from popcorn_kit.files import require_free, require_python_name, write_whole
from popcorn_kit.options import Options
from popcorn_kit.records import Result
from popcorn_kit.rules import apply_rules
from popcorn_kit.submission import Submission, read_submission
from popcorn_kit.submission.headers import meant_directives
from popcorn_kit.submission.limits import MAX_BYTES, read_bytes, too_large

# The seal shows that a packed file has not been edited since, so that it is safe to replace.
_SEAL = re.compile(r"^# Packed by popcorn-kit \(([0-9a-f]{16})\)\.\n\Z", re.MULTILINE)


@dataclass(frozen=True)
class Packed:
    output: Path | None  # None if it was refused
    gpu: str
    result: Result
    checked: bool
    notes: tuple[str, ...] = ()


def pack(
    path: Path,
    output: Path | None = None,
    options: Options | None = None,
    *,
    gpu: str | None = None,
    check: bool = True,
    force: bool = False,
) -> Packed:
    options = replace(options or Options(), build="exact")
    submission = read_submission(path, options.problem)
    target = output or path.with_name(f"{path.stem}_packed.py")
    require_python_name(target)
    if target.resolve() in {each.resolve() for each in (path, *submission.bundle.inlined)}:
        raise KitError(f"{target} is the submission's own source. Name another file with -o.")
    require_free(target, force or (output is None and _is_sealed(target)))
    problem = submission.problem
    chosen = problem.gpu(gpu or next(iter(submission.named_gpus), problem.default_gpu))

    packed = submission if submission.flaw else mended(submission, chosen)
    result = Ledger(packed, options, static=apply_rules(packed)).result()
    checked = check and result.verdict != "fail"
    if checked:
        result = evaluate(packed, options)
    if result.verdict == "fail":
        return Packed(None, chosen, result, checked)
    write_whole(target, packed.bundle.text.encode())
    return Packed(target, chosen, result, checked, _notes(submission, chosen, gpu))


def mended(submission: Submission, gpu: str) -> Submission:
    """The bundle under the one header that both parsers accept, and with no other directive."""
    text = _SEAL.sub("", submission.bundle.text)
    dropped = {directive.line for directive in meant_directives(text)}
    lines = zip(text.split("\n"), submission.bundle.python_lines, strict=False)
    body = [pair for number, pair in enumerate(lines, 1) if number not in dropped]
    while body and not body[-1][0].strip():
        body.pop()
    header = [f"#!POPCORN leaderboard {submission.problem.header_name}", f"#!POPCORN gpu {gpu}"]
    text = "\n".join([*header, *(line for line, _ in body), "", ""])
    text += f"# Packed by popcorn-kit ({_digest(text)}).\n"
    origins = (1, 1, *(origin for _, origin in body))
    flaw = too_large(submission.path).finding if len(text.encode()) > MAX_BYTES else None
    bundle = replace(submission.bundle, text=text, python_lines=origins)
    return replace(submission, saved=text, bundle=bundle, upload_suffix=".py", flaw=flaw)


def _notes(submission: Submission, chosen: str, asked: str | None) -> tuple[str, ...]:
    notes = []
    if not asked and len(submission.named_gpus) != 1:
        named = " and ".join(submission.named_gpus) or "no GPU"
        notes.append(f"The header names {named}, so this is for {chosen}. --gpu chooses another.")
    if not submission.problem.board:
        notes.append(f"{submission.problem.name} has no leaderboard to upload it to.")
    return tuple(notes)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_sealed(path: Path) -> bool:
    text = read_bytes(path).decode(errors="replace") if path.is_file() else ""
    seal = _SEAL.search(text)
    return bool(seal and seal[1] == _digest(text[: seal.start()]))
