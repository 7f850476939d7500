"""Turn the findings about a failed variant into a trial with a status."""

from collections.abc import Sequence

from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.tuning import Settings, Status, Trial

_BY_CODE: dict[str, Status] = {
    **dict.fromkeys(("compile-error", "syntax-error", "too-large", "wrong-gpu"), "build-error"),
    **dict.fromkeys(("exception", "cuda-error", "crash", "exited", "no-custom-kernel"), "crash"),
    **dict.fromkeys(("timeout", "endless-output"), "timeout"),
    # The other variants in the batch may have taken the memory.
    "out-of-memory": "not-run",
}


def failed_trial(settings: Settings, findings: Sequence[Finding]) -> Trial:
    finding = next((each for each in findings if each.effect == "fail"), findings[0])
    status = _BY_CODE.get(finding.code, "wrong") if finding.effect == "fail" else "not-run"
    if finding.cause == "killed":
        status = "not-run"
    elif finding.cause == "assertion" and status in ("build-error", "crash"):
        status = "dropped"
    message = finding.message
    if finding.code == "compile-error" and not finding.line:  # ptxas and the linker name no line
        message = next((line for line in finding.detail.split("\n") if "error" in line), message)
    case = f" ({format_spec(finding.case)})" if finding.case else ""
    return Trial(settings, status, message=f"[{finding.code}] {message}{case}", cause=finding.cause)
