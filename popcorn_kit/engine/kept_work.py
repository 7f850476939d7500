"""Which of a problem's slow inputs and results are kept between runs, and who makes them.

They are made by the *maker*, a worker that never imports a submission, and their fingerprints stay
with the parent. Nothing with a secret seed outlasts its check, so every case is also judged on
data that no earlier run has seen.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from popcorn_kit.base.paths import kept_limit_bytes
from popcorn_kit.engine.worker_client import EarlyEndError, WorkerClient, open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, case_key, without_seed

SLOW_CHECK_SECONDS = 0.003  # ten times what a small fingerprint takes
# A part is slow if making it takes longer than this, plus reading it at this rate.
SLOW_SECONDS, BYTES_PER_SECOND = 0.05, 5e9
# A ranked run may draw a new seed for every sample. Only those that every run needs are kept.
_SEEDS_PER_REQUEST = 4


def applies(client: WorkerClient) -> bool:
    """A contract's cases are not measured on a GPU, and without one a case's work is limited."""
    return client.on_gpu and not client.problem.has_contract and client.options.build != "exact"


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
        self._stack: ExitStack | None = None  # which closes the maker, while one may be started
        self._maker: WorkerClient | None = None
        self._has_room = kept_limit_bytes() > 0
        self._case: p.CaseInfo | None = None  # of the request that is being served
        self._seeds: set[object] = set()  # that it has asked for
        self.has_offered = False  # within that request
        client.on_wanted = self._offer

    @contextmanager
    def making(self) -> Iterator[None]:
        """Within the block, what is missing is made. Outside it no second process uses the GPU."""
        with ExitStack() as stack:
            self._stack = stack if applies(self._client) else None
            try:
                yield
            finally:
                self._stack = self._maker = None

    @property
    def can_make(self) -> bool:
        return self._stack is not None

    def measure(self, request: p.Measure) -> p.CaseInfo:
        """Size a case in the maker, which keeps the input that it makes for that if it is slow."""
        maker = self._started_maker()
        (case,) = maker.query(request, p.Inspected).cases
        if "input" in slow_parts(case) and self._is_public(case.spec):
            self._kept(case, case.spec, "input")
        maker.ask(p.Release())
        return case

    def wrapped(self, request: object, case: p.CaseInfo | None) -> object:
        """The request, with what its worker may reuse."""
        self._case, self._seeds, self.has_offered = case, set(), False
        if not (case and case.costs and applies(self._client)):
            return request
        costs, parts = case.costs, slow_parts(case) if self._is_public(case.spec) else ()
        return p.Reusing(
            request, parts, costs.result_form, costs.compares_elements, SLOW_CHECK_SECONDS
        )

    def _is_public(self, spec: Spec) -> bool:
        return spec in (*self._client.problem.tests, *self._client.problem.benchmarks)

    def _offer(self, wanted: p.Wanted) -> p.Offer:
        case = self._case
        assert case is not None
        self._seeds.add(wanted.spec.get("seed"))
        if len(self._seeds) > _SEEDS_PER_REQUEST:
            return p.Offer()
        with self._client.sharing.lending():
            kept = self._kept(case, wanted.spec, wanted.part, wanted.is_lost)
        self.has_offered |= kept is not None
        return p.Offer(kept)

    def _kept(
        self, case: p.CaseInfo, spec: Spec, part: p.Part, is_lost: bool = False
    ) -> p.Kept | None:
        recent, refusal = self._client.recent, ("not kept", part, case_key(without_seed(spec)))
        if not is_lost and (kept := self._known(spec, part)):
            return kept
        if not (self.can_make and self._has_room) or recent.get(refusal):
            return None
        offer = self._made(p.Keep(spec, part, _bytes_of(case, part), self._known(spec, "input")))
        if offer is None or offer.has_no_room:
            self._has_room = False
            return None
        recent.keep((part, case_key(spec)) if offer.kept else refusal, offer.kept or True)
        return offer.kept

    def _known(self, spec: Spec, part: p.Part) -> p.Kept | None:
        kept: p.Kept | None = self._client.recent.get((part, case_key(spec)))
        return kept

    def _made(self, request: p.Keep) -> p.Offer | None:
        """None if the maker fails. The other worker then makes the part, and reports any error."""
        with suppress(EarlyEndError):
            reply = self._started_maker().ask(request)
            self._started_maker().ask(p.Release())
            return reply if isinstance(reply, p.Offer) else None
        return None

    def _started_maker(self) -> WorkerClient:
        if self._maker is None:
            assert self._stack is not None
            client = self._client
            context = replace(client.context, spares=None)  # those are for the submission
            opening = open_client(client.problem, client.options, context)
            self._maker = self._stack.enter_context(opening)
        return self._maker


def _bytes_of(case: p.CaseInfo, part: p.Part) -> int:
    return case.read_bytes if part == "input" else case.written_bytes
