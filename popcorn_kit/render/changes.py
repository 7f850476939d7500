"""One score against another, in words and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from popcorn_kit.history.changes import Change, Ratio
from popcorn_kit.render.text import counted, micros, one_line, say

_NAMED_CASES = 5


def difference_text(ratio: float) -> str:
    """Words that go before the other time, as in "3.0% less than"."""
    if round(ratio, 3) == 1:
        return "level with"
    if ratio < 1:
        return f"{1 - ratio:.1%} less than"
    return f"{ratio - 1:.1%} more than" if ratio < 2 else f"{ratio:.1f}×"


def noise_text(score: Ratio, gpu: str) -> str:
    """Whether a difference on the server is noise, and on what evidence."""
    noise = score.noise
    if score.is_same_source:
        return "the source is the same, so this difference is noise"
    size = f"{'within' if score.within_noise else 'beyond'} the {noise.share:.1%}"
    repeats = counted(noise.repeats, "repeated run")
    text = {
        "errors": f"{size} that the server's reported errors allow",
        "repeats": f"{size} by which one source can differ on {gpu}, from {repeats}",
        "usual": f"{size} by which local runs differ",
    }[noise.basis]
    if noise.repeats:
        return f"{text}; {gpu} has only {repeats} so far" if noise.basis == "usual" else text
    if score.within_noise:
        return text
    return f"{text}, but the server's machines may differ by more. Submit a source twice to see"


def own_text(ratio: Ratio) -> str:
    """What is left of a difference without the host's delays."""
    own = ratio.own
    if own is None or own.within_noise:
        return "the host's delays can explain the difference"
    word = "faster" if own.is_faster else "slower"
    return f"without the host's delays it is {word}, at {own.value:.2f}× the time"


def show_slower(console: Console, slower: Sequence[tuple[str, Ratio]], run: int) -> None:
    """Name the cases that got slower since a run."""
    for place, (spec, ratio) in enumerate(slower[:_NAMED_CASES]):
        label = f"{'' if place else 'slower':9}", "bold yellow"
        times = f"{micros(ratio.us)} µs, {difference_text(ratio.value)} {micros(ratio.before_us)}"
        say(console, label, f"{one_line(spec)}  {times} in run {run}", indent=2)
    if more := slower[_NAMED_CASES:]:
        say(console, f"and {len(more)} more: see `pk history cases`", indent=11)


def change_json(change: Change) -> dict[str, Any]:
    before = change.before
    return {
        "run": before.run.id,
        "file": before.run.file,
        "phase": before.series.phase,
        "score_us": before.score_us,
        "ratio": change.score.value,
        "within_noise": change.score.within_noise,
        **_own_json(change.score),
        "noise": change.score.noise._asdict(),
        "cases": [case_json(spec, ratio) for spec, ratio in change.cases],
    }


def case_json(spec: str, ratio: Ratio) -> dict[str, Any]:
    return {
        "spec": spec,
        "mean_us": ratio.us,
        "before_us": ratio.before_us,
        "ratio": ratio.value,
        "within_noise": ratio.within_noise,
        **_own_json(ratio),
    }


def _own_json(ratio: Ratio) -> dict[str, Any]:
    own = ratio.own
    return {"own": {"ratio": own.value, "within_noise": own.within_noise}} if own else {}
