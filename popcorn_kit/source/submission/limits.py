"""Reading a user's text file within the server's limits."""

from pathlib import Path

from popcorn_kit.model.findings import Effect, Finding

MAX_BYTES = 1_000_000


class UnusableError(Exception):
    """The submission cannot be made into one uploadable text."""

    def __init__(
        self, code: str, message: str, file: Path, line: int | None = None, effect: Effect = "fail"
    ) -> None:
        super().__init__(message)
        self.finding = Finding(code, message, effect, official=True, file=str(file), line=line)


def too_large(file: Path) -> UnusableError:
    message = f"The upload would exceed the server's limit of {MAX_BYTES:,} bytes. Make it smaller."
    return UnusableError("too-large", message, file)


def read_bytes(path: Path) -> bytes:
    """Read at most one byte past the limit, so that a huge file is refused quickly."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def clean_text(raw: bytes, path: Path) -> str:
    """Decode a file as Python reads it. Raises UnusableError if it is too large or not UTF-8."""
    if len(raw) > MAX_BYTES:
        raise too_large(path)
    try:
        return normal_newlines(raw.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        message = "The file is not UTF-8, which the server requires. Save it as UTF-8."
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnusableError("not-utf8", message, path, line) from None


def normal_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_read(saved: str) -> str:
    """The text without a BOM and with LF line endings, as Python reads it."""
    return normal_newlines(saved.removeprefix("\ufeff"))
