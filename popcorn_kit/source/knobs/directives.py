"""Reading %RANGE%, %CHOICE% and %REQUIRE% out of comments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from popcorn_kit.model.tuning import Knob, Value, number
from popcorn_kit.source.knobs.passages import Passage

BASE = "TUNE_BASE"
MAX_KNOBS, MAX_CHOICES = 64, 1000
FORMS = {
    "RANGE": "%RANGE% NAME label start:end:step",
    "CHOICE": "%CHOICE% NAME label a,b,c",
    "REQUIRE": "%REQUIRE% expression",
}
_OPENING = re.compile(r"(?s)([/#*]+)\s*(%{0,2} ?([A-Za-z]+) ?%{0,2})(.*)")
_MID_COMMENT = re.compile(r"\w.*%(?:(?:RANGE|CHOICE)%\s+\w+\s+\w+\s+[-\w.]+[:,]|REQUIRE%.*[<>=])")
_INTEGER = r"[+-]?[0-9]{1,15}"
_CHOICE = re.compile(r"""(["']?)([\w.:+-]{1,64})\1""", re.ASCII)


@dataclass(frozen=True)
class KnobDirective:
    kind: str
    words: str  # the text after %KIND%
    comment: Passage


def directives(comments: Iterable[Passage]) -> Iterator[KnobDirective]:
    """The directives in the comments.

    A near miss raises an error, because ignoring it would silently shrink the search.
    """
    for comment in comments:
        if "%" not in comment.text:
            continue
        # In a string that Python formats with %, every percent sign is doubled.
        is_doubled = comment.file.tree and re.match(r"//+\s*%%", comment.text)
        opening = _OPENING.match(comment.text.replace("%%", "%") if is_doubled else comment.text)
        if opening and (kind := _intended_kind(opening[2], opening[3].upper())):
            if opening[2].strip().upper() != f"%{kind}%" or "*" in opening[1]:
                raise comment.refusal(f"Write this as `{FORMS[kind]}`, in a // or # comment.")
            yield KnobDirective(kind, opening[4].strip(), comment)
        elif "\n" not in comment.text and _MID_COMMENT.search(comment.text[:400]):
            raise comment.refusal("A directive must open its comment. Give it a line of its own.")


def _intended_kind(marked: str, word: str) -> str | None:
    """The directive that `marked` spells or misspells, or None if it is ordinary text."""
    if "%" not in marked or not (marked.count("%") >= 2 or word in marked):
        return None
    close = get_close_matches(word, FORMS, n=1, cutoff=0.8)
    return close[0] if close else None


def declared_knobs(found: Iterable[KnobDirective]) -> dict[Knob, Passage]:
    """The knobs that the directives declare, each mapped to its comment."""
    knobs: dict[Knob, Passage] = {}
    for directive in found:
        if directive.kind == "REQUIRE":
            continue
        knob = _knob(directive)
        for other, comment in knobs.items():
            for word in {knob.name, knob.label} & {other.name, other.label}:
                raise directive.comment.refusal(f"{comment.place} has {word} already. Keep one.")
        if len(knobs) == MAX_KNOBS:
            raise directive.comment.refusal(f"There can be {MAX_KNOBS} knobs at most. Drop some.")
        knobs[knob] = directive.comment
    return knobs


def as_value(text: str) -> Value:
    """An int if converting it back gives the same text, or else the text unchanged."""
    is_plain = re.fullmatch(_INTEGER, text) and str(int(text)) == text
    return int(text) if is_plain else text


def _knob(directive: KnobDirective) -> Knob:
    refusal, form = directive.comment.refusal, FORMS[directive.kind]
    words = directive.words.split(maxsplit=2)
    if len(words) < 3:
        raise refusal(f"This lacks a name, a label or the values. Write `{form}`.")
    name, label, values = words
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name == BASE:
        raise refusal(f"{name!r} cannot be a knob's name. Write `{form}`.")
    if not re.fullmatch(r"[A-Za-z0-9]+", label):
        raise refusal(f"The label {label!r} may have only letters and digits. Write `{form}`.")
    if directive.kind == "CHOICE":
        return Knob(name, label, choices=_choices(values, directive.comment))
    if not re.fullmatch(":".join([_INTEGER] * 3), values):
        raise refusal(
            f"{values[:80]!r} is not start:end:step. Write three integers of at most 15 digits, "
            "and nothing after them."
        )
    start, end, step = map(int, values.split(":"))
    if step < 1 or start > end:
        raise refusal(
            f"{values} must count upwards. Make the step positive, and start at most end."
        )
    return Knob(name, label, span=(start, end, step))


def _choices(text: str, comment: Passage) -> tuple[Value, ...]:
    items, values = text.split(","), []
    if len(items) > MAX_CHOICES:
        raise comment.refusal(f"There can be {MAX_CHOICES:,} choices at most. Use %RANGE%.")
    for item in map(str.strip, items):
        choice = _CHOICE.fullmatch(item)
        if re.fullmatch(r"[-\d]+(:[-\d]+)+", item):
            raise comment.refusal(f"{item[:80]} is a range. Write `{FORMS['RANGE']}`.")
        if not choice:
            raise comment.refusal(
                f"{item[:80]!r} is neither a number nor a name. "
                f"Write `{FORMS['CHOICE']}`, and nothing after the choices."
            )
        values.append(as_value(choice[2]))
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise comment.refusal(f"The choice {value} appears {count} times. Keep one.")
    # Numbers are sorted, so that neighbours in the list are neighbours in value.
    is_numeric = None not in map(number, values)
    return tuple(sorted(values, key=lambda each: number(each) or 0) if is_numeric else values)
