"""Following up failures in fresh processes, so that each has a cause and a replay that works."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace

from popcorn_kit.engine.checks.shrink import shrink
from popcorn_kit.engine.checks.strict import replay_requests
from popcorn_kit.engine.explain.memory import is_out_of_memory
from popcorn_kit.engine.explain.requirements import problem_fault
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError, open_session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, format_spec, without_seed
from popcorn_kit.model.findings import SECRET_SEED, Finding

_VALUE_CODES = ("wrong-values", "unwritten-output", "uninitialised-read", "read-overrun")
_SHAPE_CODES = ("write-overrun", "result-shape", "exception", "cuda-error", "crash")
_SHRINK_SECONDS = 4


class _Replayer:
    """Runs requests in a worker, and starts another whenever that one has died."""

    def __init__(self, builder: ResultBuilder) -> None:
        self._builder = builder
        self._stack = ExitStack()
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        if self._session is None:
            opening = open_session(self._builder.submission, self._builder.options.for_follow_up)
            session = self._stack.enter_context(opening)
            session.load()
            self._stack.enter_context(session.client.exclusive())
            self._session = session
        return self._session

    def failures(self, request: object) -> list[Finding]:
        session = self.session
        try:
            found = list(session.run(request).findings)
        except StoppedError as stop:
            self.close()
            found = stop.findings
        return [each for each in found if each.effect == "fail" and each.code != "patched-harness"]

    def close(self) -> None:
        self._session = None
        self._stack.close()


def diagnose(builder: ResultBuilder) -> None:
    """Replace the builder's failures with ones that are shrunk and confirmed in a fresh process."""
    pending = [finding for finding in builder.findings if _needs_diagnosis(finding, builder)]
    if not pending:
        return
    builder.options.progress(f"{builder.submission.path}: narrowing down the failure")
    if pending[0].code == "evaluator-failed":
        follow_up = _diagnose_evaluator
    else:
        follow_up = _diagnose_official if pending[0].official else _diagnose_strict
    try:
        with closing(_Replayer(builder)) as replayer:
            diagnosed = _problems_own_failure(replayer, pending[0]) or follow_up(replayer, pending)
    except StoppedError:  # the file no longer loads, so the findings stand as they were
        return
    builder.findings = diagnosed + [each for each in builder.findings if each not in pending]


def _needs_diagnosis(finding: Finding, builder: ResultBuilder) -> bool:
    if finding.cause == "hidden":  # the emulator has given its line and its thread
        return False
    ended_in_phase = builder.phase is not None  # a crash there need not recur in the kit's calls
    if finding.code == "evaluator-failed" or ended_in_phase:
        return finding.code == "evaluator-failed" and finding.case is not None
    # A fault in the very first call has no earlier call to depend on.
    is_first = finding.official and finding.case == builder.submission.problem.judged[0]
    codes = _VALUE_CODES if is_first else (*_VALUE_CODES, *_SHAPE_CODES)
    return finding.effect == "fail" and finding.case is not None and finding.code in codes


def _problems_own_failure(replayer: _Replayer, finding: Finding) -> list[Finding]:
    """A finding in its place if the checker rejects the reference itself on that case."""
    session = replayer.session  # this leaves it fresh: the submission is not called
    is_by_checker = finding.code in ("wrong-values", "evaluator-failed")
    if (
        session.problem.is_built_in
        or session.why_not_callable
        or not (is_by_checker and finding.case)
    ):
        return []
    reply = session.client.ask(p.Describe(finding.case, checks_reference=True))
    if not isinstance(reply, p.Fault) or is_out_of_memory(reply):
        return []
    found = problem_fault(reply, session.client)
    return [replace(found, case=finding.case, official=finding.official)]


def _diagnose_official(replayer: _Replayer, pending: list[Finding]) -> list[Finding]:
    """Confirm an official failure. It keeps its case, which is the one the user must get right."""
    main, *others = _replay_alone(replayer, pending[0], is_fresh=True) or [
        _order_dependent(pending[0])
    ]
    if _is_kept_from_public_run(main, replayer):
        main = replace(main, official=False)
    if main.code in (*_VALUE_CODES, *_SHAPE_CODES) and (small := _shrunk(replayer, main)) != main:
        message = f"{main.message} The smallest failing case has {_differing_keys(small, main)}."
        main = replace(main, message=message)
    return [main, *others]


def _is_kept_from_public_run(finding: Finding, replayer: _Replayer) -> bool:
    """Whether a secret test failed only for sharing a process. On the server it has its own."""
    is_scored = without_seed(finding.case or {}) in map(
        without_seed, replayer.session.problem.scored
    )
    return finding.code == "stale-result" and finding.trigger == SECRET_SEED and not is_scored


def _diagnose_evaluator(replayer: _Replayer, pending: list[Finding]) -> list[Finding]:
    """Add the kit's findings to explain an evaluator's failure, whose verdict stands regardless."""
    is_callable = not replayer.session.why_not_callable
    found = _replay_alone(replayer, pending[0], is_fresh=True) if is_callable else []
    if found and _is_kept_from_public_run(found[0], replayer):
        pending = []
    explained = [finding for finding in found if finding.code != "evaluator-failed"]
    return [*pending, *(replace(finding, official=False) for finding in explained)]


def _diagnose_strict(replayer: _Replayer, pending: list[Finding]) -> list[Finding]:
    distinct: dict[object, tuple[Finding, Finding]] = {}
    for finding in pending:
        small = _shrunk(replayer, finding)
        key = small.code, format_spec({**(small.case or {}), "seed": 0})
        distinct.setdefault(key, (small, finding))
    diagnosed = []
    for small, finding in distinct.values():
        if small != finding and (seen := _replay_alone(replayer, small)):
            message = f"{seen[0].message} Shrunk from {_differing_keys(finding, small)}."
            diagnosed.append(replace(seen[0], message=message))
        elif seen := _replay_alone(replayer, finding):
            diagnosed.append(seen[0])
        else:  # the other failures are likely to have this cause too
            return [*diagnosed, _order_dependent(finding)]
    return diagnosed


def _replay_alone(replayer: _Replayer, finding: Finding, is_fresh: bool = False) -> list[Finding]:
    """Rerun the case in a new process, as `pk diff` does. The first result replaces `finding`."""
    assert finding.case is not None
    if not is_fresh:
        replayer.close()
    for request in replay_requests([finding.case], with_map=True):
        if found := replayer.failures(request):
            main = next((each for each in found if each.code == finding.code), found[-1])
            others = [each for each in found if each is not main]
            return [replace(main, official=finding.official, trigger=finding.trigger), *others]
    return []


def _order_dependent(finding: Finding) -> Finding:
    message = (
        f"{finding.message} In a fresh process the same case passes, so earlier calls matter: "
        "look for a buffer or a setting kept from another size, or for a rare race."
    )
    return replace(finding, code="order-dependent", message=message)


def _shrunk(replayer: _Replayer, finding: Finding) -> Finding:
    assert finding.case is not None
    steps = replayer.session.client.contract.shape_steps
    deadline = time.monotonic() + _SHRINK_SECONDS

    def fails(spec: Spec) -> bool:
        if time.monotonic() > deadline or not replayer.session.client.inspect([spec])[0].legal:
            return False
        kinds = ((each.code, each.is_rounding) for each in replayer.failures(p.Probe(spec)))
        return (finding.code, finding.is_rounding) in kinds

    return replace(finding, case=shrink(finding.case, steps, fails))


def _differing_keys(finding: Finding, other: Finding) -> str:
    """The part of `finding`'s case that differs from `other`'s, as text."""
    case, theirs = finding.case or {}, other.case or {}
    return format_spec({key: value for key, value in case.items() if value != theirs[key]})
