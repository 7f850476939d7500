"""From the findings about a variant to its status."""

import re
from collections.abc import Sequence

from popcorn_kit.findings import Finding
from popcorn_kit.specs import format_spec
from popcorn_kit.tunings import Settings, Status, Trial

_GUARD = re.compile(r"#\s*error|static.assert|CompileTimeAssertionFailure", re.IGNORECASE)
_BY_CODE: dict[str, Status] = {
    **dict.fromkeys(("compile-error", "syntax-error", "too-large", "wrong-gpu"), "build-error"),
    **dict.fromkeys(("exception", "cuda-error", "crash", "exited", "no-custom-kernel"), "crash"),
    **dict.fromkeys(("timeout", "endless-output"), "timeout"),
    # Its neighbours in the batch may have taken the memory.
    "out-of-memory": "not-run",
}


def is_guard(message: str) -> bool:
    """Whether an error is the source's own way of ruling a combination out."""
    return bool(_GUARD.search(message))


def failed_trial(settings: Settings, findings: Sequence[Finding]) -> Trial:
    finding = next((each for each in findings if each.effect == "fail"), findings[0])
    status = _BY_CODE.get(finding.code, "wrong") if finding.effect == "fail" else "not-run"
    is_import_assert = finding.case is None and "AssertionError" in finding.message
    if status in ("build-error", "crash"):
        status = "dropped" if is_guard(finding.message) or is_import_assert else status
    if finding.is_a_kill:
        status = "not-run"
    words = finding.message
    if finding.code == "compile-error" and not finding.line:  # ptxas and the linker name no line
        words = next((line for line in finding.detail.split("\n") if "error" in line), words)
    case = f" ({format_spec(finding.case)})" if finding.case else ""
    return Trial(settings, status, message=f"[{finding.code}] {words}{case}")
