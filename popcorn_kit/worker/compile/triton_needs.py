"""The Triton kernels that a file's last runs needed, and guesses at those it will need now."""

import base64
import io
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from popcorn_kit.base.object_store import build_store

_MAX_AGE = 3  # edits for which a kernel stays listed without being needed


@dataclass(frozen=True)
class Need:
    """A function's specialisation: all that is compiled, apart from the file's text."""

    function: str  # its qualified name
    kind: type  # of Triton's source objects
    signature: dict[str, Any]
    attributes: dict[Any, Any]
    parameters: tuple[str, ...]
    # Each compile-time argument by its position, and each option by its name.
    values: dict[Any, Any]

    @classmethod
    def of(cls, source: Any, options: Mapping[str, Any]) -> "Need":
        name, values = source.fn.__qualname__, {**source.constants, **options}
        parameters = tuple(source.fn.arg_names)
        return cls(name, type(source), source.signature, source.attrs, parameters, values)

    def source(self, function: Any) -> Any:
        constants = {key: value for key, value in self.values.items() if isinstance(key, tuple)}
        return self.kind(function, self.signature, constants, self.attributes)

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if isinstance(key, str)}

    @property
    def by_name(self) -> dict[Any, Any]:
        return {self._name(key): value for key, value in self.values.items()}

    def with_values(self, by_name: Mapping[Any, Any]) -> "Need":
        values = {key: by_name.get(self._name(key), old) for key, old in self.values.items()}
        return replace(self, values=values)

    def _name(self, key: Any) -> Any:
        return self.parameters[key[0]] if isinstance(key, tuple) and len(key) == 1 else key


def edited_alike(needs: Sequence[Need], news: Sequence[Need]) -> list[Need]:
    """What `needs` may have become, where an edit has turned some into `news`, one to a function.

    A changed value is assumed for the last function's other needs, or for all if two have it.
    """
    *others, latest = (_changes(needs, new) for new in news)
    shared = [change for change in latest if any(change in each for each in others)]
    guesses = []
    for need in needs:
        if changes := latest if need.function == news[-1].function else shared:
            values = need.by_name
            applying = {name: new for name, old, new in changes if values.get(name) == old}
            guesses.append(need.with_values(applying))
    return guesses


def _changes(needs: Sequence[Need], new: Need) -> list[tuple[Any, Any, Any]]:
    """Each name, old value and new value by which `new` differs from the most similar need."""
    now = new.by_name
    differences = (
        [(name, old, now[name]) for name, old in each.by_name.items() if now.get(name, old) != old]
        for each in needs
        if each.function == new.function
    )
    return min(differences, key=len, default=[])


class _Entry(NamedTuple):
    function: str
    pickled: str
    age: int


class NeedsList:
    """The list for one file. Needs stay pickled, since only a fork may look up their functions."""

    def __init__(self, keys: Sequence[str], text_digest: str) -> None:
        """The list is stored under all `keys`, and read from the first that has one."""
        self._keys, self._digest, self._store = keys, text_digest, build_store()
        found = next(filter(None, map(self._store.get, keys)), None)
        digest, entries = found[0] if found else (text_digest, {})
        self.is_edited: bool = digest != text_digest
        self._earlier = {
            name: _Entry(function, pickled, age + self.is_edited)
            for name, (function, pickled, age) in entries.items()
        }
        self._current: dict[str, _Entry] = {}

    def has_any_for(self, function: str) -> bool:
        return any(each.function == function for each in self._earlier.values())

    def was_needed(self, need: Need) -> bool:
        return repr(need) in self._earlier

    def add(self, need: Need) -> None:
        buffer = io.BytesIO()
        with suppress(Exception):  # an argument may be anything
            _Pickler(buffer).dump(need)
            pickled = base64.b64encode(buffer.getvalue()).decode()
            self._current[repr(need)] = _Entry(need.function, pickled, 0)

    def save(self) -> None:
        """A run may end early, so earlier needs stay until new ones have taken their room."""
        entries = dict(self._current)
        room = Counter(each.function for each in self._earlier.values())
        room.subtract(each.function for each in entries.values())
        for name, entry in self._earlier.items():
            if name not in entries and room[entry.function] > 0 and entry.age <= _MAX_AGE:
                entries[name] = entry
                room[entry.function] -= 1
        for key in self._keys:
            self._store.put(key, (self._digest, entries))

    def earlier(self, functions: Iterable[Any]) -> list[Need]:
        """Those that can still be read, given the file's functions."""
        needs = []
        by_name = {each.__qualname__: each for each in functions}
        for entry in self._earlier.values():
            with suppress(Exception):
                needs.append(_Unpickler(base64.b64decode(entry.pickled), by_name).load())
        return needs


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        """A Triton function that is passed as an argument goes by its name."""
        return value.__qualname__ if hasattr(value, "starting_line_number") else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, functions: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._functions = functions

    def persistent_load(self, name: str) -> Any:
        return self._functions[name]
