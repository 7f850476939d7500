"""Dataclasses to and from JSON, with each object tagged by its class name."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_TAG = "@type"


class Codec:
    """A JSON codec for the dataclasses in the given namespaces. Lists are decoded as tuples."""

    def __init__(
        self, *namespaces: Mapping[str, object], renamed: Mapping[tuple[str, str], str] = {}
    ) -> None:
        """`renamed` maps a field's name and a value in old records to that value's new name."""
        self._renamed = renamed
        self._types: dict[str, type] = {
            name: value
            for namespace in namespaces
            for name, value in namespace.items()
            if isinstance(value, type) and dataclasses.is_dataclass(value)
        }

    def dumps(self, record: object) -> str:
        def tagged(value: Any) -> dict[str, Any]:
            kind = type(value)
            # An optional field is left out while it is None, so that adding one to a record
            # does not keep an earlier release from reading it.
            fields = {
                name: field
                for name, field in vars(value).items()
                if field is not None or getattr(kind, name, ...) is not None
            }
            return {_TAG: kind.__name__, **fields}

        return json.dumps(record, default=tagged, separators=(",", ":"))

    def loads(self, text: str | bytes) -> Any:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        def rebuild(pairs: dict[str, Any]) -> Any:
            values = {key: frozen(value) for key, value in pairs.items()}
            if _TAG not in values:
                return values
            for (field, old), new in self._renamed.items():
                if values.get(field) == old:
                    values[field] = new
            return self._types[values.pop(_TAG)](**values)

        return frozen(json.loads(text, object_hook=rebuild))
