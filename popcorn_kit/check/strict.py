"""The checks that the server does not make."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from popcorn_kit import protocol as p
from popcorn_kit.check.launches import check_floor, check_launches
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.findings import Finding
from popcorn_kit.session import Session, StoppedError
from popcorn_kit.specs import Spec, with_secret

# Time limits for the repeated calls. On a GPU only a slow kernel reaches them.
REPEAT_SECONDS, LARGE_ON_CPU_SECONDS = 5, 1
_MAX_REPEATED = 4  # of upstream's scored cases, which can be many and slow
_NEAR_TOLERANCE = 0.5
_SECRET = 1_234_567_891  # as large as a real one, and fixed so that a failure comes again


def run_checks(session: Session, ledger: Ledger) -> None:
    ledger.options.progress(f"{ledger.submission.path}: strict checks")
    tests = session.affordable(session.problem.tests)
    scored = session.affordable(session.problem.scored)
    edges = edge_cases(session)
    ledger.cases_skipped += sum(map(len, _groups(session).values())) - len(edges)
    legal = [(label, case) for label, case in edges if case.legal]
    if session.link.on_gpu:
        check_floor(session, ledger)
        check_launches(session, ledger, [case.spec for case in tests + [c for _, c in legal]])
    # A kernel that fails on an official case would fail all the rest for the same reason.
    if not all(_passes(session, ledger, p.Probe(case.spec)) for case in (*tests, *scored)):
        return
    repeats = [p.Repeat(case.spec, REPEAT_SECONDS) for case in tests[:1]]
    seconds = REPEAT_SECONDS if session.link.on_gpu else LARGE_ON_CPU_SECONDS
    repeated = scored if session.problem.has_contract else scored[-_MAX_REPEATED:]
    repeats += [p.Repeat(case.spec, seconds) for case in repeated or tests[-1:]]
    if not all(_passes(session, ledger, request) for request in repeats):
        return
    _sweep(session, ledger, legal)
    if not ledger.has_failed:
        _note_tolerance(ledger)
    if session.problem.has_contract and not ledger.has_failed:
        _look_outside(session, ledger, [case.spec for _, case in edges if not case.legal])


def edge_cases(session: Session) -> list[tuple[str, p.CaseInfo]]:
    """Those that fit, with their labels, in a fixed order that mixes the sizes."""
    groups = _groups(session).items()
    cases = [(label, case) for label, specs in groups for case in session.affordable(specs)]
    random.Random(0).shuffle(cases)
    return cases


def _groups(session: Session) -> dict[str, tuple[Spec, ...]]:
    problem = session.problem
    groups = {**session.link.contract.edge_cases, "the unscored benchmark cases": problem.unscored}
    if problem.evaluator:  # which was given a secret seed for the tests alone
        groups["a secret seed"] = tuple(with_secret(spec, _SECRET) for spec in problem.scored[-1:])
    return groups


def replay_requests(specs: Sequence[Spec], with_map: bool = False) -> list[object]:
    """What `pk diff` tries. A diagnosis tries the same, so that its replay command works."""
    probes = [p.Probe(spec, with_map) for spec in specs]
    return [*probes, p.Repeat(specs[0], REPEAT_SECONDS, with_map), p.Official(specs[0])]


def outside_contract(findings: Iterable[Finding]) -> list[Finding]:
    """Entries specialise on purpose, so these only warn."""
    note = "This input lies outside the contract."
    return [
        replace(finding, effect="warn", message=f"{finding.message} {note}")
        if finding.effect == "fail" and finding.code != "patched-harness"
        else finding
        for finding in findings
    ]


def _passes(session: Session, ledger: Ledger, request: p.Probe | p.Repeat) -> bool:
    outcome = session.run(request)
    ledger.add(outcome.findings)
    ledger.record_margin(outcome)
    return not outcome.failed


def _sweep(session: Session, ledger: Ledger, cases: list[tuple[str, p.CaseInfo]]) -> None:
    """One failure for each kind of input is enough."""
    failed = set()
    for label, case in cases:
        if label in failed:
            continue
        outcome = session.run(p.Probe(case.spec))
        ledger.cases_run += 1
        ledger.record_margin(outcome)
        ledger.add(replace(finding, trigger=label) for finding in outcome.findings)
        if outcome.failed:
            failed.add(label)


def _look_outside(session: Session, ledger: Ledger, specs: list[Spec]) -> None:
    for spec in specs:
        try:
            ledger.add(outside_contract(session.run(p.Probe(spec)).findings))
        except StoppedError as stop:
            ledger.add(outside_contract(stop.findings))
            return


def _note_tolerance(ledger: Ledger) -> None:
    if (ledger.tolerance_used or 0) > _NEAR_TOLERANCE:
        message = (
            f"The result uses {ledger.tolerance_used:.0%} of the tolerance. "
            "Check its constants and its precision."
        )
        ledger.add([Finding("near-tolerance", message, "warn")])
