"""Turning what a worker has seen into findings."""

from dataclasses import replace

from popcorn_kit.engine.explain.emulation import at_lines
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY, TOO_MUCH_WORK
from popcorn_kit.model.findings import Effect, Finding, skipped
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.source.submission import Submission

_EFFECTS: dict[str, Effect] = {
    **dict.fromkeys(("check-skipped", "needs-gpu", "missing-dependency"), "not-run"),
    **dict.fromkeys(("not-emulated", "call-refused", "tolerated-errors"), "warn"),
    "tighter-tolerance": "warn",
}
_UNKNOWN_IF_ALLOWED = (
    "The problem's checker accepts this, and the problem does not say if it is allowed."
)


def from_symptom(symptom: Symptom, case: Spec | None, submission: Submission) -> Finding:
    for cause in (TOO_MUCH_WORK, TOO_LITTLE_MEMORY):
        if symptom.code == cause:
            return skipped(cause, case)
    finding = Finding(
        symptom.code,
        symptom.message,
        _EFFECTS.get(symptom.code, "fail"),
        case=case,
        detail=symptom.detail,
        difference=symptom.difference,
        cause="may-pass-on-server" if symptom.may_pass_on_server else None,
    )
    if symptom.warn_only and finding.effect != "warn":
        return replace(finding, effect="warn", message=f"{finding.message} {_UNKNOWN_IF_ALLOWED}")
    return at_lines(finding, symptom.lines, submission)
