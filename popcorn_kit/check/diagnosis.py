"""Following up failures in a fresh process, so that each has a cause and a replay that works."""

import time
from contextlib import suppress
from dataclasses import replace

from popcorn_kit import protocol as p
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.check.shrink import shrink
from popcorn_kit.check.strict import REPEAT_SECONDS
from popcorn_kit.findings import Finding
from popcorn_kit.session import Session, StoppedError, open_session
from popcorn_kit.specs import Spec, format_spec

_OF_VALUES = ("wrong-values", "unwritten-output", "uninitialised-read", "read-overrun")
_OF_EDGES = ("write-overrun", "result-shape", "exception")
_SHRINK_SECONDS = 3


def diagnose(ledger: Ledger) -> None:
    pending = [finding for finding in ledger.findings if _needs_diagnosis(finding)]
    if not pending:
        return
    ledger.options.progress(f"{ledger.submission.path}: narrowing down the failure")
    # Should this worker die too, what is not yet diagnosed stands as it was found.
    with suppress(StoppedError), open_session(ledger.submission, ledger.options) as session:
        session.load()
        with session.link.exclusive():
            for finding in pending:
                confirmed, *others = _confirm(session, finding)
                index = ledger.findings.index(finding)
                ledger.findings[index : index + 1] = [confirmed, *others]
                if confirmed.code in (*_OF_VALUES, *_OF_EDGES):
                    ledger.findings[index] = _shrunk(session, confirmed)
    ledger.findings = _distinct(ledger.findings)


def _needs_diagnosis(finding: Finding) -> bool:
    codes = _OF_VALUES if finding.official else (*_OF_VALUES, *_OF_EDGES)
    return finding.effect == "fail" and finding.case is not None and finding.code in codes


def _confirm(session: Session, finding: Finding) -> list[Finding]:
    """What the case shows by itself. The first finding stands for the original."""
    assert finding.case is not None
    spec = finding.case
    for request in (p.Probe(spec), p.Repeat(spec, REPEAT_SECONDS), p.Official(spec)):
        outcome = session.run(request)
        if outcome.failed:
            found = [each for each in outcome.findings if each.code != "patched-harness"]
            main = next((each for each in found if each.code == finding.code), found[-1])
            others = [each for each in found if each is not main and finding.official]
            return [replace(main, official=finding.official, trigger=finding.trigger), *others]
    message = (
        f"{finding.message} In a fresh process the same case passes, so earlier calls matter: "
        "look for a buffer or a setting kept from another size, or for a rare race."
    )
    return [replace(finding, code="order-dependent", message=message)]


def _shrunk(session: Session, finding: Finding) -> Finding:
    assert finding.case is not None
    deadline = time.monotonic() + _SHRINK_SECONDS
    shown = {format_spec(finding.case): finding}

    def fails(spec: Spec) -> bool:
        if time.monotonic() > deadline or not session.link.inspect([spec])[0].legal:
            return False
        same = [each for each in session.run(p.Probe(spec)).findings if each.code == finding.code]
        shown.update({format_spec(spec): each for each in same})
        return bool(same)

    steps = session.link.contract.shape_steps
    smallest = shrink(finding.case, steps, fails)
    if smallest == finding.case:
        return finding
    if finding.official:  # the official case is the one that the user must get right
        shape = format_spec({key: smallest[key] for key in steps})
        return replace(finding, message=f"{finding.message} It shows down to {shape}.")
    small = shown[format_spec(smallest)]
    shape = format_spec({key: finding.case[key] for key in steps})
    return replace(small, message=f"{small.message} Shrunk from {shape}.", trigger=finding.trigger)


def _distinct(findings: list[Finding]) -> list[Finding]:
    """Failures that shrank to the same case are one failure."""
    first: dict[object, Finding] = {}
    for finding in findings:
        case = format_spec({**finding.case, "seed": 0}) if finding.case else finding.message
        first.setdefault((finding.code, finding.line, case), finding)
    return list(first.values())
