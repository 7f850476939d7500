"""Reading JSON within a limit, with errors that name the file and the field."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from popcorn_kit.errors import KitError

M = TypeVar("M", bound=BaseModel)

MAX_BYTES = 8_000_000


def field_error(place: object, field: str, reason: str) -> KitError:
    """`reason` continues a sentence that starts with the field's name."""
    return KitError(f"{place}: `{field[:200]}` {reason}")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise KitError(f"There is no file {path}. Create it, or check its name and letter case.")
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise KitError(f"{path} has more than {MAX_BYTES:,} bytes. Make it smaller.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise KitError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def parsed(text: str | bytes, place: object) -> Any:
    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False).encode()  # an escape can spell half a character
    except (ValueError, RecursionError) as error:
        raise KitError(f"{place} is not valid JSON: {error}. Fix it.") from None
    return content


def validated(model: type[M], content: Any, place: object) -> M:
    if not isinstance(content, dict):
        raise KitError(f"{place} must hold a JSON object, between {{ and }}.")
    try:
        return model.model_validate(content)
    except ValidationError as errors:
        error = errors.errors()[0]
    field = _field_name(error["loc"], content)
    if error["type"] == "missing":
        raise field_error(place, f"{field}.{error['loc'][-1]}".lstrip("."), "is missing. Add it.")
    reason = error["msg"].removeprefix("Value error, ")[:300]
    raise field_error(place, field, f"cannot be {json.dumps(error['input'])[:60]}. {reason}.")


def _field_name(location: tuple[int | str, ...], content: Any) -> str:
    """The steps that the file has. Pydantic's location also names the members of unions."""
    name = ""
    for step in location:
        if isinstance(content, list) and isinstance(step, int):
            name, content = f"{name}[{step}]", content[step]
        elif isinstance(content, dict) and step in content:
            name, content = f"{name}.{step}", content[step]
    return name.removeprefix(".")
