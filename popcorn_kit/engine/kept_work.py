"""Which of a problem's slow inputs and results are kept between runs, and who makes them.

Only the maker writes them, and their fingerprints stay with the parent. Nothing with a secret seed
serves twice, so every case is also judged on data that no earlier run has seen.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from popcorn_kit.base.paths import kept_limit_bytes
from popcorn_kit.engine.maker import Maker
from popcorn_kit.engine.worker_client import EarlyEndError, WorkerClient
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, case_key, without_seed

SLOW_CHECK_SECONDS = 0.0015  # five times what a small fingerprint takes
# A part is slow if making it takes longer than this, plus reading it at this rate.
SLOW_SECONDS, BYTES_PER_SECOND = 0.05, 5e9
# A ranked run may draw a new seed for every sample. Only those that every run needs are kept.
_SEEDS_PER_REQUEST = 6


def applies(client: WorkerClient) -> bool:
    """Only measured cases have known costs. Without a GPU, a case's work is limited anyway."""
    states_sizes = client.problem.has_contract or client.problem.execbench
    return client.on_gpu and not states_sizes and client.options.build != "exact"


def slow_parts(case: p.CaseInfo) -> tuple[p.Part, ...]:
    if not (costs := case.costs) or "seed" not in case.spec:  # or each call may draw new values
        return ()
    seconds: dict[p.Part, float] = {"input": costs.generator_seconds}
    if costs.compares_elements:  # any other checker has no use for the reference's values
        seconds["result"] = costs.reference_seconds
    return tuple(
        part
        for part in seconds
        if seconds[part] > SLOW_SECONDS + _bytes_of(case, part) / BYTES_PER_SECOND
    )


class KeptWork:
    def __init__(self, client: WorkerClient) -> None:
        self._client = client
        self.maker: Maker | None = None  # only within `making`
        self._has_room = kept_limit_bytes() > 0
        self._secret_inputs: dict[str, p.Kept] = {}  # by case; each serves once
        # Of the request that is being served: its case, what it may ask for, and what it has.
        self._case: p.CaseInfo | None = None
        self._parts: tuple[p.Part, ...] = ()
        self._seeds: set[object] = set()
        self.has_offered = False
        client.on_wanted = self._offer

    @contextmanager
    def making(self) -> Iterator[None]:
        """Within the block, what is missing is made. Outside it no second process uses the GPU."""
        with closing(Maker(self._client)) as maker:
            self.maker = maker if applies(self._client) and self._has_room else None
            try:
                yield
            finally:
                self.maker = None

    def measure(self, spec: Spec) -> p.CaseInfo | None:
        """Size a case in the maker, which keeps a public one's input if that is slow to make.

        None if it fails on a public case: a GPU may lack memory for a second process, or refuse it.
        """
        if not ((maker := self.maker) and self._client.on_gpu):
            return None
        (case,) = maker.started().query(p.Measure(spec), p.Inspected).cases
        if "input" in slow_parts(case) and self._is_public(spec):
            self._known_or_new(case, "input")
        maker.started().ask(p.Release())
        if case.is_measured or not self._is_public(spec):
            return case
        self.maker = maker if case.is_out_of_memory else None
        return None

    def make_ahead(self, case: p.CaseInfo) -> None:
        """Make what is slow of a public case, or the slow input of a secret one."""
        for part in slow_parts(case) if self._has_room else ():
            if self._is_public(case.spec):
                self._known_or_new(case, part)
            elif part == "input" and (kept := self._new(case, part, is_secret=True)):
                self._secret_inputs[case_key(case.spec)] = kept

    def wrapped(self, request: object, case: p.CaseInfo | None) -> object:
        """The request, with what its worker may reuse."""
        self._case, self._parts, self._seeds, self.has_offered = case, (), set(), False
        if not (case and (costs := case.costs) and applies(self._client)):
            return request
        if self._is_public(case.spec) and kept_limit_bytes():
            self._parts = slow_parts(case)
        elif case_key(case.spec) in self._secret_inputs:
            self._parts = ("input",)
        return p.Reusing(
            request, self._parts, costs.result_form, costs.compares_elements, SLOW_CHECK_SECONDS
        )

    def _is_public(self, spec: Spec) -> bool:
        return spec in (*self._client.problem.tests, *self._client.problem.benchmarks)

    def _offer(self, wanted: p.Wanted) -> p.Offer:
        case, spec, part = self._case, wanted.spec, wanted.part
        self._seeds.add(spec.get("seed"))
        is_expected = case and part in self._parts and without_seed(spec) == without_seed(case.spec)
        if not (case and is_expected) or len(self._seeds) > _SEEDS_PER_REQUEST:
            return p.Offer()
        if not self._is_public(case.spec):
            offer = p.Offer(self._secret_inputs.pop(case_key(spec), None))
        elif wanted.is_missing:
            with self._client.sharing.lending():
                offer = p.Offer(self._new(replace(case, spec=spec), part))
        else:
            offer = p.Offer(self._known(spec, part), can_make=self._can_make(spec, part))
        self.has_offered |= offer.kept is not None
        return offer

    def _known(self, spec: Spec, part: p.Part) -> p.Kept | None:
        kept: p.Kept | None = self._client.recent.get((part, case_key(spec)))
        return kept

    def _known_or_new(self, case: p.CaseInfo, part: p.Part) -> p.Kept | None:
        return self._known(case.spec, part) or self._new(case, part)

    def _can_make(self, spec: Spec, part: p.Part) -> bool:
        return bool(
            self.maker and self._has_room and not self._client.recent.get(_refusal(spec, part))
        )

    def _new(self, case: p.CaseInfo, part: p.Part, is_secret: bool = False) -> p.Kept | None:
        """None if it cannot be kept. The other worker then makes it, and reports any error."""
        spec, recent = case.spec, self._client.recent
        if not (self.maker and self._can_make(spec, part)):
            return None
        source = self._known(spec, "input") if part == "result" else None
        reply = None
        with suppress(EarlyEndError):
            request = p.Keep(spec, part, _bytes_of(case, part), source, is_single_use=is_secret)
            reply = self.maker.started().ask(request)
            self.maker.started().ask(p.Release())
        if not isinstance(reply, p.Offer) or not reply.can_make:
            self._has_room = False
            return None
        if reply.kept is None:
            recent.keep(_refusal(spec, part), True)
        elif not is_secret:
            recent.keep((part, case_key(spec)), reply.kept)
        return reply.kept


def _refusal(spec: Spec, part: p.Part) -> object:
    """The key of the note that this part of such a case cannot be written down."""
    return "not kept", part, case_key(without_seed(spec))


def _bytes_of(case: p.CaseInfo, part: p.Part) -> int:
    return case.read_bytes if part == "input" else case.written_bytes
