"""The checks that the server does not make."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from popcorn_kit.engine.checks.launches import check_emulated_launches, check_floor, check_launches
from popcorn_kit.engine.checks.nearby import probe_nearby
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct_shapes
from popcorn_kit.model.findings import OUTSIDE_CONTRACT, UNSCORED, Finding

# Time limits for the repeated calls. On a GPU only a slow kernel reaches them.
REPEAT_SECONDS, LARGE_ON_CPU_SECONDS = 5, 1
EMULATED_SECONDS = 0.5
_NEAR_TOLERANCE = 0.5


def run_checks(session: Session, builder: ResultBuilder) -> None:
    problem = session.problem
    judged = session.affordable(problem.judged)
    edges = edge_cases(session)
    fitting = [case.spec for _, case in edges]
    groups = _edge_case_groups(session).values()
    builder.skipped_edges += [spec for specs in groups for spec in specs if spec not in fitting]
    builder.cases_skipped += len(builder.skipped_edges)
    legal = [(label, case) for label, case in edges if case.legal]
    if session.client.on_gpu:
        builder.options.progress(f"{builder.submission.path}: tracing")
        check_floor(session, builder)
        check_launches(session, builder, [case.spec for case in judged + [c for _, c in legal]])
    # A kernel that fails on an official case would fail all the rest for the same reason.
    requests = [*(p.Probe(case.spec) for case in judged), *_repeats(session, judged)]
    for request in session.progress("strict checks", requests):
        response = session.run(request)
        builder.add(response.findings)
        builder.record_margin(response)
        if response.failed:
            return
    _sweep(session, builder, legal)
    if builder.has_failed:
        return
    _warn_if_near_tolerance(builder)
    if session.emulates:
        check_emulated_launches(session, builder)
    if problem.has_contract:
        _probe_outside_contract(session, builder, [c.spec for _, c in edges if not c.legal])
    elif not problem.selection:
        probe_nearby(session, builder, judged)


def probe_beyond_rounding(session: Session, builder: ResultBuilder) -> None:
    """Add the first failure that rounding does not explain, on any official or edge case."""
    official = [(None, case) for case in session.affordable(session.problem.judged)]
    for label, case in session.progress("other cases", [*official, *edge_cases(session)]):
        found = session.run(p.Probe(case.spec)).findings if case.legal else ()
        if failures := [each for each in found if each.effect == "fail" and not each.is_rounding]:
            builder.add(replace(each, trigger=label) for each in failures)
            return


def _repeats(session: Session, judged: list[p.CaseInfo]) -> list[p.Repeat]:
    """A long series on the first and the timed cases, and new values once on every other."""
    problem, specs = session.problem, [case.spec for case in judged]
    timed = [spec for spec in specs if spec in problem.timed]
    seconds: float = REPEAT_SECONDS if session.client.on_gpu else LARGE_ON_CPU_SECONDS
    if session.emulates:  # a race shows at once there, so more calls would only repeat the first
        seconds = 0
    large = timed or specs[-1:]
    if not problem.has_contract:  # upstream's scored cases can be many and slow
        seconds /= max(1, len(large))
    series = [
        p.Repeat(spec, EMULATED_SECONDS if session.emulates else REPEAT_SECONDS)
        for spec in specs[:1]
    ]
    series += [p.Repeat(spec, seconds) for spec in large if spec not in specs[:1]]
    others = distinct_shapes([*(each.spec for each in series), *specs])
    return series + [p.Repeat(s, 0) for s in others if all(s != each.spec for each in series)]


def edge_cases(session: Session) -> list[tuple[str, p.CaseInfo]]:
    """The edge cases that fit the device, with labels, in a fixed order that mixes the sizes."""
    groups = _edge_case_groups(session).items()
    cases = [(label, case) for label, specs in groups for case in session.affordable(specs)]
    random.Random(0).shuffle(cases)
    return cases


def _edge_case_groups(session: Session) -> dict[str, tuple[Spec, ...]]:
    if session.problem.selection:
        return {}
    return {**session.client.contract.edge_cases, UNSCORED: session.problem.unscored}


def replay_requests(specs: Sequence[Spec], with_map: bool = False) -> list[object]:
    """The requests that `pk diff` makes. A diagnosis makes the same, so that its replay works."""
    probes = [p.Probe(spec, with_map) for spec in specs]
    return [*probes, p.Repeat(specs[0], REPEAT_SECONDS, with_map), p.Official(specs[0])]


def outside_contract(findings: Iterable[Finding]) -> list[Finding]:
    """Turn failures outside the contract into warnings, since submissions specialise on purpose."""
    note = "This input lies outside the contract."
    return [
        replace(
            finding, effect="warn", message=f"{finding.message} {note}", trigger=OUTSIDE_CONTRACT
        )
        if finding.effect == "fail" and finding.code != "patched-harness"
        else finding
        for finding in findings
    ]


def _sweep(session: Session, builder: ResultBuilder, cases: list[tuple[str, p.CaseInfo]]) -> None:
    """Probe the edge cases, skipping the rest of a group once one of its cases has failed."""
    failed = set()
    for label, case in session.progress("edge cases", cases):
        if label in failed:
            continue
        response = session.run(p.Probe(case.spec))
        builder.cases_run += not response.is_skipped
        builder.cases_skipped += response.is_skipped
        builder.record_margin(response)
        findings = response.findings
        if label == UNSCORED and not response.failed:
            response = session.run(p.Repeat(case.spec, 0))
            findings += response.findings
        builder.add(replace(finding, trigger=label) for finding in findings)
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
