"""The official cases, as the server runs them for a ranked submission."""

import secrets
from dataclasses import replace

from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_secret
from popcorn_kit.model.findings import SECRET_SEED, Finding


def run_public_cases(session: Session, builder: ResultBuilder) -> bool:
    """Run the cases with their own seeds. Return whether any fit this device, and all passed."""
    if builder.has_evaluators_verdict:
        return True
    specs = session.problem.judged
    public = [spec for spec in session.progress("sizing cases", specs) if session.runnable([spec])]
    builder.add(session.skipped(specs))
    builder.cases_skipped += 2 * (len(specs) - len(public))
    for spec in session.progress("official cases", public):
        if not _passes(session, builder, spec, spec):
            return False
    if not builder.cases_run:
        builder.add([Finding("case-skipped", "No official case fits this device.", "not-run")])
    return builder.cases_run > 0


def run_secret_cases(session: Session, builder: ResultBuilder) -> bool:
    """Run the cases again with a secret seed. Return whether they passed."""
    secret = secrets.randbelow(2**31)
    return all(
        _passes(session, builder, case.spec, with_secret(case.spec, secret))
        for case in session.progress("secret seeds", session.runnable(session.problem.judged))
    )


def _passes(session: Session, builder: ResultBuilder, public: Spec, spec: Spec) -> bool:
    builder.official = builder.is_official(public)
    response = session.run(p.Official(spec))
    if unmade := [finding for finding in response.findings if finding.code == "check-skipped"]:
        builder.add([replace(unmade[0], code="problem-error", effect="not-run")])
        return False
    trigger = None if spec == public else SECRET_SEED
    builder.add(replace(finding, trigger=trigger) for finding in response.findings)
    if response.is_skipped:
        builder.cases_skipped += 1
    elif not (response.failed or builder.has_evaluators_verdict):
        builder.cases_run += 1
    return not response.failed
