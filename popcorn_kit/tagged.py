"""Records as JSON in which each object names its class."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_TAG = "@type"


class Codec:
    """For the dataclasses in some modules' namespaces. Lists come back as tuples."""

    def __init__(self, *namespaces: Mapping[str, object]) -> None:
        self._types: dict[str, type] = {
            name: value
            for namespace in namespaces
            for name, value in namespace.items()
            if isinstance(value, type) and dataclasses.is_dataclass(value)
        }

    def dumps(self, record: object) -> str:
        def tagged(value: Any) -> dict[str, Any]:
            return {_TAG: type(value).__name__, **vars(value)}

        return json.dumps(record, default=tagged, separators=(",", ":"))

    def loads(self, text: str | bytes) -> Any:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        def rebuild(pairs: dict[str, Any]) -> Any:
            values = {key: frozen(value) for key, value in pairs.items()}
            return self._types[values.pop(_TAG)](**values) if _TAG in values else values

        return frozen(json.loads(text, object_hook=rebuild))
