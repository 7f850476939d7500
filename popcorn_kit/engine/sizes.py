"""The sizes of cases, and which of them can run here.

Limits are in bytes and in counted work (see emulator/budget.py), so neither the machine's load nor
its cores change what runs.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from popcorn_kit.engine.kept_work import KeptWork
from popcorn_kit.engine.recent_measurements import RecentMeasurements
from popcorn_kit.engine.worker_client import WorkerClient, open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, format_spec, without_seed
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY, TOO_MUCH_WORK
from popcorn_kit.model.findings import Finding, skipped

CASE_WORK = 3e9  # a few seconds, for making a case and again for a call on it
# How many times a case must fit in GPU memory, for the kit's copies and the reference's
# temporaries. --full tries larger cases, and skips one only if an allocation fails.
_COPIES_ON_GPU, _COPIES_IF_FULL = 5, 2
# If a contract states sizes below both of these, the case is not measured by a dry run.
_SMALL_BYTES, _SMALL_FLOPS = 2 << 20, 5e7
_NOTICEABLE_WORK = 2e8  # a smaller call may be all overhead


def default_limit(share: float = 1) -> float:
    """A share of the work that a case may take."""
    return share * CASE_WORK


class Sizes:
    def __init__(self, client: WorkerClient, stack: ExitStack) -> None:
        """`stack` closes the worker that measures."""
        self._client, self._stack = client, stack
        self.kept = KeptWork(client)
        self._measurer = client if client.on_gpu else None
        options = client.options if client.on_gpu else client.options.for_follow_up
        self._recent = RecentMeasurements(
            client.problem, client.environment, options, client.libraries
        )
        self._call_work: dict[str, int] = {}  # of the submission's call, by shape
        self._official_seconds: dict[str, float] = {}  # with its generator and checker, by shape
        self._work_per_size = math.inf
        self._is_full = options.full or bool(client.problem.selection)

    def limit(self, share: float = 1) -> float:
        """The default limit, unless --full or --case has lifted it."""
        return math.inf if self._is_full else default_limit(share)

    @property
    def gpu_bytes(self) -> int:
        """The most bytes that a case may read and write on this GPU."""
        copies = _COPIES_IF_FULL if self._is_full else _COPIES_ON_GPU
        return self._client.environment.memory_bytes // copies

    def case(self, spec: Spec) -> p.CaseInfo:
        return self.cases([spec])[0]

    def known(self, spec: Spec) -> p.CaseInfo | None:
        """The case, if one of its shape has been sized."""
        case = self._client.problem.learned.cases.get(self._key(spec))
        return case and replace(case, spec=spec)

    def _key(self, spec: Spec) -> str:
        return f"{self._client.environment.device} {_shape(spec)}"

    def cases(self, specs: Sequence[Spec], work: float = math.inf) -> list[p.CaseInfo]:
        """The legality, size and work of each case: from the contract, or else measured.

        A case that exceeds `work` by its contract alone is not measured, and gets a lower bound.
        """
        client, known = self._client, self._client.problem.learned.cases
        bounded = {}
        keys = list(map(self._key, specs))
        if new := {key: spec for key, spec in zip(keys, specs, strict=True) if key not in known}:
            stated = client.query(p.Inspect(tuple(new.values())), p.Inspected).cases
            for key, case in zip(new, stated, strict=True):
                if self._is_stated_enough(case):
                    known[key] = case
                elif client.problem.has_contract and case.checking_work > work:
                    bounded[key] = replace(case, work=case.checking_work)
                else:
                    known[key] = self.measured_apart(case.spec) or self._measured(case.spec)
        found = (bounded.get(key) or known[key] for key in keys)
        return [replace(case, spec=spec) for case, spec in zip(found, specs, strict=True)]

    def obstacle(self, spec: Spec, work: float = math.inf) -> Finding | None:
        """A finding if the problem's own code needs too much memory, or more than `work`."""
        (case,) = self.cases([spec], work)
        if self._client.on_gpu:
            has_room = case.moves_at_most(self.gpu_bytes)
        elif case.work > work:
            return skipped(TOO_MUCH_WORK, spec)
        else:
            room = p.SHARE_OF_MEMORY * self._client.machine.memory_bytes
            has_room = case.moves_at_most(room - max(case.peak_bytes, case.bytes_moved))
        return None if has_room else skipped(TOO_LITTLE_MEMORY, spec)

    def fitting(self, specs: Sequence[Spec], work: float) -> list[p.CaseInfo]:
        """The cases on which neither the problem nor, as far as known, the call exceeds `work`."""
        cases = (case for case in self.cases(specs, work) if not self.obstacle(case.spec, work))
        return [case for case in cases if self.call_work(case) <= work]

    def call_work(self, case: p.CaseInfo) -> float:
        """The work of the submission's call: as counted on this shape, or else a low estimate."""
        estimate = 0 if math.isinf(self._work_per_size) else self._work_per_size * _size(case)
        return self._call_work.get(_shape(case.spec), estimate)

    def note_call(self, spec: Spec, work: int) -> None:
        self._call_work[_shape(spec)] = max(work, self._call_work.get(_shape(spec), 0))
        if work > _NOTICEABLE_WORK:
            self._work_per_size = min(self._work_per_size, work / _size(self.case(spec)))

    def official_seconds(self, spec: Spec) -> float:
        """The least time that the case has taken to pass, or infinity if it has not."""
        return self._official_seconds.get(_shape(spec), math.inf)

    def note_official(self, spec: Spec, seconds: float) -> None:
        self._official_seconds[_shape(spec)] = min(seconds, self.official_seconds(spec))

    def _is_stated_enough(self, stated: p.CaseInfo) -> bool:
        is_small = stated.is_within(_SMALL_BYTES, _SMALL_FLOPS)
        return self._client.problem.has_contract and (self._client.on_gpu or is_small)

    def measured_apart(self, spec: Spec) -> p.CaseInfo | None:
        """The case, if a recent run or the maker can size it without the submission's worker."""
        case: p.CaseInfo | None = self._recent.get(("size", _shape(spec)))
        if not case and (case := self.kept.measure(spec)):
            self._remember(case)
        return case and replace(case, spec=spec)

    def _measured(self, spec: Spec) -> p.CaseInfo:
        client = self._client
        if self._measurer is None:  # a dry run may leave placeholders in the problem's caches
            context = replace(client.context, spares=None)  # those are for the submission
            opening = open_client(client.problem, client.options.for_emulator, context)
            self._measurer = self._stack.enter_context(opening)
        (case,) = self._measurer.query(p.Measure(spec), p.Inspected).cases
        self._remember(case)
        return case

    def _remember(self, case: p.CaseInfo) -> None:
        if case.is_measured:
            self._recent.keep(("size", _shape(case.spec)), case)


def _shape(spec: Spec) -> str:
    return format_spec(without_seed(spec))


def _size(case: p.CaseInfo) -> int:
    return max(case.bytes_moved + (case.flops or 0), 1)
