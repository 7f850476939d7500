"""Counts and machine code for the user's own lines, from a session on the emulated GPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from popcorn_kit.engine.explain.emulation import place_of
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import CodeBlock, CountedLines, Counts, Line, Listing
from popcorn_kit.source.submission import Submission

# Only a sample of the blocks runs, but the whole input must be made.
_MAX_BYTES = 512 << 20
_SAMPLE_INSTRUCTIONS = 20_000_000
_SPILL = re.compile(r"(?:@\S+ )?(?:LDL|STL)\b")


def countable_case(session: Session, wanted: Spec, may_replace: bool) -> Spec:
    """The case itself, or if it is too large and may be replaced, the largest that is not."""
    problem = session.problem
    others = (*problem.tests, *problem.benchmarks) if may_replace else ()
    for specs in ([wanted], others):
        fitting = [case for case in session.client.inspect(specs) if case.moves_at_most(_MAX_BYTES)]
        if fitting:
            return max(fitting, key=lambda case: case.bytes_moved).spec
    message = f"The case moves over {_MAX_BYTES >> 20} MiB, which is too much without a GPU."
    raise StoppedError([Finding("case-skipped", message, "not-run", case=wanted)])


def count_lines(session: Session, spec: Spec) -> CountedLines | None:
    """Return None if no kernel of the submission runs. Raise StoppedError if the call fails."""
    response = session.run(p.CountLines(spec, _SAMPLE_INSTRUCTIONS))
    if (counted := response.observation.counted) is None:
        raise StoppedError([_as_reason(finding) for finding in response.findings])
    submission = session.submission
    totals: dict[tuple[Path, int], Counts] = defaultdict(Counts)
    for each in counted.sources:
        for number, counts in each.lines:
            if place := place_of(p.SourceLine(each.source, number), submission):
                totals[place] += counts
    if not totals:
        return None
    spills = _spills(session)
    lines = [
        Line(
            str(path),
            number,
            _text(submission, path, number),
            counts,
            None if spills is None else spills[str(path), number],
        )
        for (path, number), counts in totals.items()
    ]
    lines.sort(key=lambda line: (-line.counts.weight, line.file, line.line))
    return CountedLines(spec, submission.gpu, tuple(lines), counted.blocks_run, counted.blocks)


def launch_briefly(session: Session, spec: Spec) -> list[Finding]:
    """Run a block of each launch, which builds what is built late. Return failures and caveats."""
    try:
        findings = list(session.run(p.CountLines(spec, 1)).findings)
    except StoppedError as stop:
        if not session.client.emulator_stop:
            raise
        findings = stop.findings
    return [
        finding
        for finding in findings
        if finding.effect == "fail" or finding.code == "not-emulated"
    ]


def list_code(session: Session, as_ptx: bool) -> list[Listing]:
    """Raise StoppedError if there is no disassembler."""
    response = session.run(p.ListCode(as_ptx))
    if response.findings and not response.observation.modules:
        raise StoppedError([_as_reason(finding) for finding in response.findings])
    return [
        listing
        for module in response.observation.modules
        for listing in _at_own_lines(module, session.submission)
    ]


def _as_reason(finding: Finding) -> Finding:
    return replace(finding, effect="not-run") if finding.effect == "warn" else finding


def _at_own_lines(module: p.ListedModule, submission: Submission) -> Iterator[Listing]:
    @cache
    def place(name: str, line: int) -> tuple[Path, int] | None:
        return place_of(p.SourceLine(module.sources[name], line), submission) if name else None

    def located(block: CodeBlock) -> CodeBlock:
        if found := place(block.file, block.line):
            return CodeBlock(block.instructions, str(found[0]), found[1], _text(submission, *found))
        return CodeBlock(block.instructions)

    for listing in module.listings:
        yield replace(listing, code=tuple(map(located, listing.code)))


def _spills(session: Session) -> Counter[tuple[str, int]] | None:
    """ptxas spills, and so only SASS shows where. None if that cannot be read here."""
    try:
        listings = list_code(session, as_ptx=False)
    except StoppedError:
        return None
    return Counter(
        (block.file, block.line)
        for listing in listings
        if listing.resources.spill_bytes
        for block in listing.code
        for instruction in block.instructions
        if _SPILL.match(instruction)
    )


def _text(submission: Submission, path: Path, line: int) -> str:
    return "".join(submission.sources.get(path, "").split("\n")[line - 1 : line]).strip()
