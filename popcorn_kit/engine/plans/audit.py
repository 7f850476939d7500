"""Trying the generator's other inputs: one for `pk audit`, and a few in every check."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial

from popcorn_kit.engine.evaluator.phase import run_phase
from popcorn_kit.engine.input_search import InputSearch
from popcorn_kit.engine.input_space import input_space
from popcorn_kit.engine.plans.official import try_reference
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.sizes import default_limit
from popcorn_kit.engine.steps import Outcome, Plan, Step, note
from popcorn_kit.engine.worker_client import EarlyEndError, WorkerClient, open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.model.audit import AuditedInput
from popcorn_kit.model.cases import Spec, case_key
from popcorn_kit.model.findings import Finding

# A check's search: seconds on a GPU, and without one a case's work, so that load changes nothing.
_QUICK_SECONDS = 3
_QUICK_INPUT_SHARE = 1 / 8  # of that, for one input
_OVERHEAD_WORK = 2e7  # for each input
_FLAKY_TRIES = 8  # for a reference that has failed once to fail again
_MAY_BE_THE_PROBLEMS = ("problem-error", "needs-hardware", "kit-error")


def try_input(
    session: Session, spec: Spec, work: float, is_excused: Callable[[Spec], bool] = lambda _: True
) -> Plan[AuditedInput]:
    """Let the board's checker judge. A failure is repeated in a new process, as its replay is.

    If the reference fails too, `is_excused` has the last word on whether the input counts.
    """
    if not session.client.query(p.Inspect((spec,)), p.Inspected).cases[0].legal:
        return AuditedInput(spec, "rejected")
    outcome = yield _judging(session, spec, work)
    if outcome.passed:
        seen = outcome.observation
        has_emulated = bool(session.kernels_in(seen.emulation))
        return AuditedInput(spec, "right", report=seen.checker_report, has_emulated=has_emulated)
    finding = outcome.failures[0] if outcome.failures else outcome.obstacle
    assert finding
    if session.route().why_not_callable:  # the evaluator has tried the reference, in a new process
        if finding.code == "problem-error":
            return AuditedInput(spec, "rejected", finding)
    elif outcome.failures or finding.code in _MAY_BE_THE_PROBLEMS:
        rejection = (yield Step("diagnosis", partial(_reference, session, spec))).obstacle
        if rejection and (not outcome.failures or is_excused(spec)):
            return AuditedInput(spec, "rejected", rejection)
    if not outcome.failures:
        return AuditedInput(spec, "not-run", finding)
    failure = replace(finding, case=spec)
    if failure.code != "timeout" and (yield _judging(session, spec, work, is_fresh=True)).passed:
        message = (
            f"{failure.message} In a fresh process the same input passes: look for a race, or for "
            "a choice or a buffer kept from an earlier input."
        )
        failure = replace(failure, code="order-dependent", message=message)
    return AuditedInput(spec, "wrong", failure)


def _judging(session: Session, spec: Spec, work: float, is_fresh: bool = False) -> Step:
    """The step is a function, so that the input is not sized: its shape's official case was."""

    def judge() -> Outcome:
        if not session.route().why_not_callable:
            return session.run(p.Official(spec), work)
        run_phase(session, "test", [spec])
        return Outcome()

    return Step("diagnosis", judge, is_fresh=is_fresh or session.is_tainted)


def _reference(session: Session, spec: Spec) -> Outcome:
    try:
        return try_reference(session, spec)
    except EarlyEndError as error:
        return Outcome((Finding("problem-error", str(error), "not-run", case=spec),))


@contextmanager
def second_opinion(session: Session) -> Iterator[Callable[[Spec], bool]]:
    """Whether the reference also fails in a process that the file cannot have changed."""
    client = session.client

    @cache
    def bystander() -> WorkerClient:
        context = replace(client.context, spares=None)  # those are for the submission
        options = client.options.for_follow_up
        return stack.enter_context(open_client(session.problem, options, context))

    def reference_fails(spec: Spec) -> bool:
        request = p.Describe(spec, checks_reference=True)
        try:
            return any(isinstance(bystander().ask(request), p.Fault) for _ in range(_FLAKY_TRIES))
        except EarlyEndError:
            return True
        finally:
            if client.on_gpu:  # the file needs that memory
                bystander().retire(is_quiet=True)

    with ExitStack() as stack:
        yield reference_fails


def quick_audit(session: Session) -> Plan[None]:
    """Cover pairs of values on the quick shapes, and warn of the first failure."""
    if session.problem.selection:
        return
    session.announce("the generator's other inputs")
    on_gpu, clock = session.client.on_gpu, session.client.clock
    budget = _QUICK_SECONDS if on_gpu else default_limit()
    cost = partial(_cost, session)
    space = input_space(session, lambda spec: cost(spec) <= _QUICK_INPUT_SHARE * budget)
    search, spent = InputSearch(space), defaultdict[str, float](float)
    official = (*session.problem.tests, *session.problem.scored)
    while space.settings and sum(spent.values()) < budget:
        shapes = sorted(space.shapes, key=lambda shape: spent[case_key(shape)])
        if (spec := search.propose(shapes, pairs_only=True)) is None:
            return
        shape, started = space.shape_of(spec), clock()
        search.record(audited := (yield from try_input(session, spec, default_limit())))
        if audited.status == "wrong" and audited.finding:
            yield note(_as_warning(audited.finding))
        if audited.status in ("wrong", "not-run"):
            return
        alike = (s for s in official if space.shape_of(s).items() <= shape.items())
        spent[case_key(shape)] += clock() - started if on_gpu else min(map(cost, alike))


def _cost(session: Session, spec: Spec) -> float:
    """What an official case took in this check: seconds on a GPU, or else work."""
    seconds = session.sizes.official_seconds(spec)
    if session.client.on_gpu or math.isinf(seconds):
        return seconds
    case = session.sizes.case(spec)
    return _OVERHEAD_WORK + case.work + session.sizes.call_work(case)


def _as_warning(failure: Finding) -> Finding:
    message = (
        "The file fails on an input that the generator makes and the reference gets right, though "
        f"no official case is like it. {failure.message} `pk audit` searches for more."
    )
    return replace(failure, code="fails-other-input", message=message, effect="warn", cause=None)
