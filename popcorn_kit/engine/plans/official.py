"""The official cases, as the server runs them for a ranked submission."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from popcorn_kit.engine.explain.memory import is_out_of_memory
from popcorn_kit.engine.explain.requirements import problem_fault
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Outcome, Plan, Step, note
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_secret
from popcorn_kit.model.findings import SECRET_SEED, Finding

_CHECKER_CODES = ("wrong-values", "evaluator-failed")
# Once a case has been skipped, the check cannot pass, so later steps get this share of the limit.
SHARE_IF_PARTIAL = 0.1


def public_cases(session: Session, specs: Sequence[Spec]) -> Plan[list[Spec] | None]:
    """Run the cases with their own seeds. Return those that ran whole, or None after a failure."""
    session.announce("sizing cases")
    session.sizes.cases(specs)
    whole = []
    for spec in session.progress("official cases", specs):
        outcome = yield from public_case(session, spec)
        if outcome.failures:
            return None
        if outcome.passed:
            whole.append(spec)
    return whole


def public_case(session: Session, spec: Spec, is_fresh: bool = False) -> Plan[Outcome]:
    work, is_official = session.sizes.limit(), _is_official(session, spec)
    step = Step("public", p.Official(spec), (spec,), work, is_official, is_fresh=is_fresh)
    return (yield from unless_problems_fault(session, step))


def secret_cases(session: Session, specs: Sequence[Spec], is_partial: bool) -> Plan[bool]:
    """Run the cases again with a secret seed. Return whether nothing failed."""
    secret, sizes, scored = session.secret, session.sizes, session.problem.scored
    if is_partial:
        specs = [case.spec for case in sizes.fitting(specs, sizes.limit(SHARE_IF_PARTIAL))]
    has_failed = False
    # The server calls a scored case with many seeds in one process, as here. But its secret tests
    # get a new process, so one of those that fails here is tried again in a new one.
    for spec in session.progress("secret seeds", sorted(specs, key=lambda s: s not in scored)):
        is_decisive = spec in scored or has_failed
        step = Step(
            "secret",
            p.Official(with_secret(spec, secret)),
            () if is_partial else (spec,),
            2 * sizes.limit(),  # other values may take more work
            is_official=is_decisive and _is_official(session, spec),
            trigger=SECRET_SEED,
        )
        outcome = yield from unless_problems_fault(session, step)
        if outcome.failures and not is_decisive:
            has_failed = True
            again = replace(step, is_official=_is_official(session, spec), is_fresh=True)
            if (yield again).failures:
                yield note(explains=outcome.failures)
                return False
        elif outcome.failures:
            return False
    return not has_failed


def _is_official(session: Session, spec: Spec) -> bool:
    return spec in (*session.problem.tests, *session.problem.scored)


def unless_problems_fault(session: Session, step: Step) -> Plan[Outcome]:
    """Run the step. If the checker rejects the reference's result too, blame the problem."""
    outcome = yield step
    return (yield from blame_problem(session, step, outcome.failures)) or outcome


def blame_problem(
    session: Session, step: Step, failures: tuple[Finding, ...]
) -> Plan[Outcome | None]:
    """Replace a failure by a problem error, if the reference fails that case too."""
    failure = next(iter(failures), None)
    if session.problem.is_built_in or not (
        failure and failure.case and failure.code in _CHECKER_CODES
    ):
        return None
    trial = yield Step("diagnosis", partial(try_reference, session, failure.case), is_fresh=True)
    if not trial.obstacle:
        return None
    return (yield replace(step, request=lambda: trial, explains=failures))


def try_reference(session: Session, spec: Spec) -> Outcome:
    reply = session.client.ask(p.Describe(spec, checks_reference=True))
    if not isinstance(reply, p.Fault) or is_out_of_memory(reply):
        return Outcome()
    return Outcome((replace(problem_fault(reply, session.client), case=spec),))
