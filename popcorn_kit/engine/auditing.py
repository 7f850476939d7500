"""Running an audit: one search, shared by all devices, within a budget."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median_low

from popcorn_kit import __version__
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.engine.control import MACHINE_CODES, run_control
from popcorn_kit.engine.devices import Device, DevicePool, model_of
from popcorn_kit.engine.input_search import InputSearch
from popcorn_kit.engine.input_space import input_space
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.audit import second_opinion, try_input
from popcorn_kit.engine.plans.launches import emulated_launches
from popcorn_kit.engine.plans.loading import load
from popcorn_kit.engine.runner import run_plan, running
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.history.journal import Journal
from popcorn_kit.model.audit import Audit, AuditedInput, InputSpace
from popcorn_kit.model.cases import Spec, case_key, format_spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.coverage import Coverage, Tally
from popcorn_kit.model.findings import Finding
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

# An audit ends before its budget once it has tried each combination about three times.
_SEEDS, _FEWEST_INPUTS = 3, 100
_SAVE_SECONDS = 2


@dataclass
class InterruptedAudit(KeyboardInterrupt):
    """A Ctrl-C that carries the audit so far."""

    audit: Audit


class Auditor:
    def __init__(self, submission: Submission, budget: float, journal: Journal) -> None:
        self._submission, self._budget, self._journal = submission, budget, journal
        self._lock = threading.Lock()
        self._search: InputSearch | None = None  # made by the first device that is ready
        self._logs: list[Log] = []  # of the devices that have ended
        self._unconfirmed: list[AuditedInput] = []  # failures that a broken machine may cause
        self._resumed = self._proposed = 0
        self._started = self._saved = self._ended = 0.0
        self._seconds: dict[str, list[float]] = defaultdict(list)  # of each input, by shape
        self._too_large: dict[str, Finding] = {}  # by shape
        self._never_launched: list[Finding] = []  # on some device, in this audit

    def run(self, options: Options, context: RunContext) -> Audit:
        log = Log(self._submission, options, context)
        if flaw := self._submission.flaw:
            log.note(flaw, is_official=True)
            return Audit(result_of(log))
        pool = DevicePool(options, context, self._submission.problem)
        try:
            while not pool.run_on_each(dict.fromkeys(pool.alive), self._run_on, self._save):
                pass  # the other devices have ended by now, so a lost input is still to do
        except KeyboardInterrupt:
            log.note(Finding("interrupted", "Interrupted by Ctrl-C.", "not-run"))
            raise InterruptedAudit(self._audit(log, pool)) from None
        finally:
            self._journal.flush()
        log = next((each for each in self._logs if each.failed()), self._logs[0])
        return self._audit(replace(log, context=context), pool)

    def _run_on(
        self, device: Device, context: RunContext, _: None, report: Callable[[AuditedInput], None]
    ) -> None:
        log = Log(self._submission, device.options, context)
        with running(log) as session, second_opinion(session) as is_excused:
            run_plan(self._plan(session, is_excused, report), session, log)
        self._logs.append(log)

    def _plan(
        self,
        session: Session,
        is_excused: Callable[[Spec], bool],
        report: Callable[[AuditedInput], None],
    ) -> Plan[None]:
        if not (yield from load(session)):
            return
        with self._lock:
            search = self._search = self._search or self._start(session)
        while spec := self._next(search):
            started = time.monotonic()
            wrong = sum(each.status == "wrong" for each in search.inputs)
            session.announce(
                f"auditing: {len(search.inputs):,} inputs, {wrong:,} wrong, "
                f"{search.pairs_covered} of {search.pairs} pairs"
            )
            try:
                audited = yield from try_input(session, spec, session.sizes.limit(), is_excused)
            except BaseException:
                with self._lock:
                    search.withdraw(spec)
                raise
            self._record(search, audited, started)
            report(audited)
        if session.emulates and not session.emulated_kernels:
            self._never_launched = emulated_launches(session)

    def _start(self, session: Session) -> InputSearch:
        session.announce("learning the generator's inputs")
        sizes, problem = session.sizes, session.problem
        obstacles: list[Finding] = []

        def can_run(spec: Spec) -> bool:
            if session.route().why_not_callable:
                return True
            obstacles.extend(filter(None, [obstacle := sizes.obstacle(spec, sizes.limit())]))
            return obstacle is None

        search = InputSearch(space := input_space(session, can_run))
        self._too_large = dict(zip(map(case_key, space.too_large), obstacles, strict=False))
        files = [path.read_bytes() for path in problem.files.values()]
        machine = model_of(session.client.environment), self._submission.gpu, __version__
        timeout = session.client.timeout
        study = hash_of("audit", self._submission.sha256, files, space, machine, timeout)
        for earlier in self._journal.open(study):
            search.resume(earlier)
        self._resumed, self._started = len(search.inputs), time.monotonic()
        return search

    def _next(self, search: InputSearch) -> Spec | None:
        """Every shape gets about equal time, and no input starts that would overrun the budget."""

        def seconds(shape: Spec) -> list[float]:
            return self._seconds[case_key(shape)]

        with self._lock:
            left = self._started + self._budget - time.monotonic()
            self._proposed += 1
            is_enough = self._proposed > max(_SEEDS * search.combinations, _FEWEST_INPUTS)
            shapes = [s for s in search.space.shapes if case_key(s) not in self._too_large]
            shapes = [shape for shape in shapes if median_low(seconds(shape) or [0]) < left]
            return search.propose(sorted(shapes, key=lambda s: sum(seconds(s))), is_enough)

    def _record(self, search: InputSearch, audited: AuditedInput, started: float) -> None:
        key, finding = case_key(search.space.shape_of(audited.spec)), audited.finding
        with self._lock:
            search.record(audited)
            self._ended = time.monotonic()
            self._seconds[key].append(self._ended - started)
            if finding and finding.code == "case-skipped":
                # A setting may be what makes one input too large, so another gets a try.
                alike = _on_shape(search, search.space.shape_of(audited.spec))
                if not _any_counts(alike) and (len(alike) > 1 or not search.space.settings):
                    self._too_large[key] = finding

    def _save(self, audited: AuditedInput) -> None:
        if audited.finding and audited.finding.code in MACHINE_CODES:
            self._unconfirmed.append(audited)
        else:
            self._journal.add(audited)
        if time.monotonic() > self._saved + _SAVE_SECONDS:
            self._journal.flush()
            self._saved = time.monotonic()

    def _audit(self, log: Log, pool: DevicePool) -> Audit:
        log.note(*pool.findings)
        if (search := self._search) is None:
            return Audit(result_of(log))
        inputs = [_with_replay(each, log) for each in search.inputs]
        log.note(*_first_findings(inputs, search.space), *_unjudged_shapes(search))
        if not any(each.has_emulated or each.status == "wrong" for each in inputs):
            log.note(*self._never_launched)
        run_control(log)
        for each in self._unconfirmed if log.failed() else ():
            self._journal.add(each)
        self._journal.flush()
        result, counts = result_of(log), Counter(each.status for each in inputs)
        findings = tuple(
            replace(f, replay=_replay(f, log)) if f.case else f for f in result.findings
        )
        coverage = self._coverage(search)
        result = replace(result, findings=findings, coverage=coverage, cases_run=counts["right"])
        shapes = (*search.space.too_large, *search.space.shapes)
        too_large = tuple(shape for shape in shapes if case_key(shape) in self._too_large)
        return Audit(
            result,
            replace(search.space, too_large=too_large),
            tuple(inputs),
            self._resumed,
            search.pairs,
            search.pairs_covered,
            max(self._ended - self._started, 0),
            len(pool.alive),
        )

    def _coverage(self, search: InputSearch) -> Coverage:
        """The inputs count as other cases, and each shape that is too large as a scored one."""
        counts = Counter(each.status for each in search.inputs)
        fitting = (s for s in search.space.shapes if case_key(s) not in self._too_large)
        tried = (each for shape in fitting for each in _on_shape(search, shape))
        unrun = (each.finding for each in tried if each.status == "not-run")
        why = Counter(f.cause or f.code for f in unrun if f)
        inputs = Tally(counts["right"], counts["wrong"], not_run=why.total(), why=dict(why))
        large = Counter(str(each.cause) for each in self._too_large.values())
        shapes = Tally(not_run=large.total(), why=dict(large))
        is_complete = search.pairs_covered == search.pairs and not large
        return Coverage(Tally(), shapes, inputs, Tally(), is_complete, is_official=False)


def _on_shape(search: InputSearch, shape: Spec) -> list[AuditedInput]:
    return [each for each in search.inputs if search.space.shape_of(each.spec) == shape]


def _any_counts(inputs: list[AuditedInput]) -> bool:
    return any(each.status in ("right", "wrong") for each in inputs)


def _unjudged_shapes(search: InputSearch) -> Iterator[Finding]:
    """Rejected inputs cover their pairs, but a shape with no others has not passed."""
    for shape in search.space.shapes:
        inputs = _on_shape(search, shape)
        if inputs and all(each.status == "rejected" for each in inputs):
            reason = next((each.finding.message for each in inputs if each.finding), "")
            message = f"No input of this shape has counted. {reason}".strip()
            yield Finding("check-skipped", message, "not-run", case=inputs[0].spec)


def _first_findings(inputs: list[AuditedInput], space: InputSpace) -> list[Finding]:
    """The first failure of each family and shape, and what kept inputs from running."""
    firsts: dict[object, Finding] = {}
    for each in inputs:
        cell = case_key(space.shape_of(each.spec) | space.family_of(each.spec))
        if each.finding and each.status != "rejected" and each.finding.code != "case-skipped":
            firsts.setdefault((each.status, cell), each.finding)
    return list(firsts.values())


def _with_replay(audited: AuditedInput, log: Log) -> AuditedInput:
    if not (audited.status == "wrong" and audited.finding):
        return audited
    return replace(audited, finding=replace(audited.finding, replay=_replay(audited.finding, log)))


def _replay(finding: Finding, log: Log) -> str:
    submission = log.submission
    card = ["--gpu", submission.chosen_card] if submission.chosen_card else []
    if finding.code == "order-dependent" or not finding.case:
        return log.options.command("audit", submission.path, "--fresh", *card)
    return log.options.command("diff", submission.path, "--case", format_spec(finding.case), *card)
