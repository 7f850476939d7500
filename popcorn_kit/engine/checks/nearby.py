"""Seeds and sizes near the official ones, for a problem whose contract is unknown.

That they are legal is only inferred, from the reference's accepting them. So a miss only warns.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.engine.worker_client import EarlyEndError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct, with_seed_step, without_seed
from popcorn_kit.model.findings import Finding

_SECONDS = 5  # after this long no more cases are started, since each new size may compile
_CALL_SECONDS = 30
_LARGE_BYTES = 64 << 20
_NOTE = "The reference accepts this case, but no official one is like it, so it may not be legal."


def probe_nearby(session: Session, builder: ResultBuilder, official: Sequence[p.CaseInfo]) -> None:
    """Probe each group until its first miss. A crash ends the worker, so this comes last."""
    client, deadline = session.client, time.monotonic() + _SECONDS
    client.timeout = min(client.timeout, _CALL_SECONDS)
    with suppress(EarlyEndError):  # the problem's own code has crashed on a size
        for label, specs in nearby_cases(official).items():
            for spec in session.progress("nearby cases", specs):
                if time.monotonic() > deadline or not _is_accepted(session, spec):
                    continue
                try:
                    findings = session.run(p.Probe(spec)).findings
                except StoppedError as stop:
                    builder.add(_as_warnings(stop.findings, label))
                    return
                builder.add(misses := _as_warnings(findings, label))
                if misses:
                    break
                builder.cases_run += not findings


def nearby_cases(official: Sequence[p.CaseInfo]) -> dict[str, tuple[Spec, ...]]:
    """Variations of the smallest case, and of the largest that is still quick, by their kind."""
    by_size = sorted(official, key=lambda case: case.bytes_moved)
    quick = [case for case in by_size if case.bytes_moved <= _LARGE_BYTES]
    bases = [case.spec for case in (*by_size[:1], *quick[-1:])]
    known = [without_seed(case.spec) for case in official]
    sizes = (
        {**base, key: value + step}
        for step in (1, -1)
        for base in bases
        for key, value in without_seed(base).items()
        if isinstance(value, int) and value + step > 0
    )
    return {
        "a nearby seed": distinct(with_seed_step(base, 1) for base in bases if "seed" in base),
        "a nearby size": distinct(spec for spec in sizes if without_seed(spec) not in known),
    }


def _is_accepted(session: Session, spec: Spec) -> bool:
    cases = session.affordable([spec])
    if not (cases and cases[0].legal):
        return False
    return not isinstance(session.client.ask(p.Describe(spec, checks_reference=True)), p.Fault)


def _as_warnings(findings: Sequence[Finding], label: str) -> list[Finding]:
    return [
        finding
        if finding.code == "patched-harness"
        else replace(finding, effect="warn", message=f"{finding.message} {_NOTE}", trigger=label)
        for finding in findings
        if finding.effect == "fail"
    ]
