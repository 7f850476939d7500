"""Writing down a problem's slow inputs and results, in a worker that imports no submission."""

from collections.abc import Collection
from dataclasses import replace

from popcorn_kit.model import protocol as p
from popcorn_kit.worker.pytrees import Data
from popcorn_kit.worker.reference import kept_files
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.reference.fingerprint import is_plain
from popcorn_kit.worker.reference.reusing import input_fingerprint

_UNFIT = p.Offer(can_make=True)  # this data cannot be written down, though there is room


class Keeper:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._first_globals = self._globals()

    def keep(self, request: p.Keep) -> p.Offer:
        reference = self._reference
        if not kept_files.make_room(request.bytes_needed):
            return p.Offer()
        measured_spec, data = reference.measured_input or (None, None)
        data = data if measured_spec == request.spec else None
        if data is None and request.input:
            data = kept_files.read(request.input)
        if data is None:
            data = reference.generate(request.spec)
        if not is_plain(data):
            return _UNFIT
        if request.part == "input":
            return self._written(data, request)
        buffers = reference.buffers(data)
        source = input_fingerprint(data, buffers)
        with reference.running():
            result = reference.module.ref_kernel(data)
        # A checker may rely on what the reference does to its input.
        is_pure = result is not None and input_fingerprint(data, buffers) == source
        return self._written(result, request, source) if is_pure and is_plain(result) else _UNFIT

    def _written(self, data: Data, request: p.Keep, source: str = "") -> p.Offer:
        # Code that sets a global or one of torch's flags must run wherever its data is used.
        now, first = self._globals(), self._first_globals
        has_set_globals = now.keys() != first.keys() or any(now[at] is not first[at] for at in now)
        if has_set_globals or self._reference.flags.have_changed:
            return _UNFIT
        kept = kept_files.write(data, request.is_single_use)
        return p.Offer(replace(kept, source=source), can_make=True) if kept else p.Offer()

    def _globals(self) -> dict[tuple[str, str, int], object]:
        """Each global, and what it holds: a generator may leave its checker notes in a dict."""
        return {
            (module.__name__, name, index): item
            for module in self._reference.modules
            for name, value in vars(module).items()
            if not name.startswith("__")
            for index, item in enumerate((value, *_items(value)))
        }


def _items(value: object) -> Collection[object]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list | set) else ()
