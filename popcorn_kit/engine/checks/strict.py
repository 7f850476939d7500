"""The checks that the server does not make."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from popcorn_kit.engine.checks.launches import check_floor, check_launches
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_secret
from popcorn_kit.model.findings import Finding

# Time limits for the repeated calls. On a GPU only a slow kernel reaches them.
REPEAT_SECONDS, LARGE_ON_CPU_SECONDS = 5, 1
_MAX_REPEATED = 4  # scored cases to repeat without a contract; they can be many and slow
_NEAR_TOLERANCE = 0.5
_SECRET = 1_234_567_891  # as large as a real one, and fixed so that a failure is reproducible


def run_checks(session: Session, builder: ResultBuilder) -> None:
    builder.options.progress(f"{builder.submission.path}: strict checks")
    tests = session.affordable(session.problem.tests)
    scored = session.affordable(session.problem.scored)
    edges = edge_cases(session)
    builder.cases_skipped += sum(map(len, _edge_case_groups(session).values())) - len(edges)
    legal = [(label, case) for label, case in edges if case.legal]
    if session.client.on_gpu:
        check_floor(session, builder)
        check_launches(session, builder, [case.spec for case in tests + [c for _, c in legal]])
    # A kernel that fails on an official case would fail all the rest for the same reason.
    if not all(_passes(session, builder, p.Probe(case.spec)) for case in (*tests, *scored)):
        return
    repeats = [p.Repeat(case.spec, REPEAT_SECONDS) for case in tests[:1]]
    seconds = REPEAT_SECONDS if session.client.on_gpu else LARGE_ON_CPU_SECONDS
    repeated = scored if session.problem.has_contract else scored[-_MAX_REPEATED:]
    repeats += [p.Repeat(case.spec, seconds) for case in repeated or tests[-1:]]
    if not all(_passes(session, builder, request) for request in repeats):
        return
    _sweep(session, builder, legal)
    if not builder.has_failed:
        _warn_if_near_tolerance(builder)
    if session.problem.has_contract and not builder.has_failed:
        illegal = [case.spec for _, case in edges if not case.legal]
        _probe_outside_contract(session, builder, illegal)


def edge_cases(session: Session) -> list[tuple[str, p.CaseInfo]]:
    """The edge cases that fit the device, with labels, in a fixed order that mixes the sizes."""
    groups = _edge_case_groups(session).items()
    cases = [(label, case) for label, specs in groups for case in session.affordable(specs)]
    random.Random(0).shuffle(cases)
    return cases


def _edge_case_groups(session: Session) -> dict[str, tuple[Spec, ...]]:
    problem = session.problem
    groups = {
        **session.client.contract.edge_cases,
        "the unscored benchmark cases": problem.unscored,
    }
    if problem.evaluator:  # its phases may have used a secret seed only for the tests
        groups["a secret seed"] = tuple(with_secret(spec, _SECRET) for spec in problem.scored[-1:])
    return groups


def replay_requests(specs: Sequence[Spec], with_map: bool = False) -> list[object]:
    """The requests that `pk diff` makes. A diagnosis makes the same, so that its replay works."""
    probes = [p.Probe(spec, with_map) for spec in specs]
    return [*probes, p.Repeat(specs[0], REPEAT_SECONDS, with_map), p.Official(specs[0])]


def outside_contract(findings: Iterable[Finding]) -> list[Finding]:
    """Turn failures outside the contract into warnings, since submissions specialise on purpose."""
    note = "This input lies outside the contract."
    return [
        replace(finding, effect="warn", message=f"{finding.message} {note}")
        if finding.effect == "fail" and finding.code != "patched-harness"
        else finding
        for finding in findings
    ]


def _passes(session: Session, builder: ResultBuilder, request: p.Probe | p.Repeat) -> bool:
    response = session.run(request)
    builder.add(response.findings)
    builder.record_margin(response)
    return not response.failed


def _sweep(session: Session, builder: ResultBuilder, cases: list[tuple[str, p.CaseInfo]]) -> None:
    """Probe the edge cases, skipping the rest of a group once one of its cases has failed."""
    failed = set()
    for label, case in cases:
        if label in failed:
            continue
        response = session.run(p.Probe(case.spec))
        builder.cases_run += 1
        builder.record_margin(response)
        builder.add(replace(finding, trigger=label) for finding in response.findings)
        if response.failed:
            failed.add(label)


def _probe_outside_contract(session: Session, builder: ResultBuilder, specs: list[Spec]) -> None:
    for spec in specs:
        try:
            builder.add(outside_contract(session.run(p.Probe(spec)).findings))
        except StoppedError as stop:
            builder.add(outside_contract(stop.findings))
            return


def _warn_if_near_tolerance(builder: ResultBuilder) -> None:
    if (builder.tolerance_used or 0) > _NEAR_TOLERANCE:
        message = (
            f"The result uses {builder.tolerance_used:.0%} of the tolerance. "
            "Check its constants and its precision."
        )
        builder.add([Finding("near-tolerance", message, "warn")])
