"""A submission's sources with their knobs, and the edits that make each variant."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.cuda.source_text import without_comments
from popcorn_kit.model.tuning import Knob, Settings
from popcorn_kit.source.knobs.definitions import Definition, definitions, mentions
from popcorn_kit.source.knobs.directives import BASE, as_value, declared_knobs, directives
from popcorn_kit.source.knobs.edits import Edit, edited
from popcorn_kit.source.knobs.passages import Passage, SourceFile
from popcorn_kit.source.knobs.requirements import Requirement
from popcorn_kit.source.knobs.space import Space


class Template:
    """Finds the knobs in a submission's sources, and gives the edits for any settings."""

    def __init__(self, sources: Mapping[Path, str]) -> None:
        self._files = [SourceFile(path, text) for path, text in sources.items()]
        self._directives = list(directives(c for file in self._files for c in file.comments))
        self._declared = declared_knobs(self._directives)
        knobs = tuple(self._declared)
        conditions = (each for each in self._directives if each.kind == "REQUIRE")
        self.space = Space(knobs, [Requirement(each, knobs) for each in conditions])
        self._defaults: dict[str, list[Definition]] = {}
        self._macro_uses: dict[str, list[Passage]] = {}  # for the knobs without a default
        self.untuned: Settings = {}  # the values that the unedited sources give the knobs
        for knob in knobs:
            self._locate(knob)
        self._base_definitions = self._definitions(Knob(BASE, "base"))

    @property
    def macros(self) -> dict[str, bool]:
        """For each knob without a default, whether any source uses it."""
        return {name: bool(uses) for name, uses in self._macro_uses.items()}

    def require_used(self) -> None:
        """Raise an error for a knob that no source defines or uses."""
        for knob, comment in self._declared.items():
            if not self.macros.get(knob.name, True):
                raise comment.refusal(
                    f"Nothing defines {knob.name}, and no .cu file or triple-quoted string uses "
                    f"it. Fix the name, or give it a default such as `{knob.name} = 1`."
                )

    def base(self) -> list[Edit]:
        """The edits for the untuned build. As in CCCL, it gets TUNE_BASE instead of knob macros."""
        if not self._macro_uses or self._base_definitions:
            return []
        return list(
            _define_edits({passage: [f"{BASE} 1"] for passage in self._passages_using(BASE)})
        )

    def variant(self, settings: Settings) -> list[Edit]:
        """The edits that give the knobs these values and turn TUNE_BASE off."""
        edits = [
            _replacing(each.value, each.spelled(settings[name]))
            for name, defaults in self._defaults.items()
            for each in defaults
        ]
        macros: dict[Passage, list[str]] = {}
        for name, uses in self._macro_uses.items():
            for passage in uses:
                macros.setdefault(passage, []).append(f"{name} {settings[name]}")
        return [*edits, *_define_edits(macros), *map(_undefining, self._base_definitions)]

    @property
    def skeleton(self) -> list[str]:
        """The source lines without comments and knob values, which all variants have in common."""
        edits = self.variant({knob.name: "" for knob in self.space.knobs})
        comments = {directive.comment for directive in self._directives}
        for file in self._files:  # in a Python string, `//` is not always a comment
            comments.update(c for c in file.comments if not file.tree or c.text[0] == "#")
        edits += [_replacing(comment, "") for comment in comments]
        texts = (edited(file.path, file.text, edits) for file in self._files)
        return [line.rstrip() for text in texts for line in text.split("\n") if line.strip()]

    def _locate(self, knob: Knob) -> None:
        """Record where the knob's value goes: into its defaults, or else into a new #define."""
        name, found = knob.name, self._definitions(knob)
        defaults = [each for each in found if each.kind == "default"]
        given = defaults or [each for each in found if each.kind == "base-only"]
        values = [each.value.text.strip("\"'") for each in given]
        for other, value in zip(defaults, values, strict=False):
            if value != values[0]:
                raise other.value.refusal(
                    f"{name} is {value[:40]} here, but {values[0][:40]} at "
                    f"{defaults[0].value.place}. A knob has one default: rename one of them."
                )
        # A field such as f"-DN={N}" overrides the C++ default, so it needs a default in Python.
        has_python_default = any(each.in_python for each in defaults)
        for each in found:
            if not given or (each.kind == "field" and not has_python_default):
                raise each.value.refusal(
                    f"{name} has no value here that can be replaced. Give it a plain default, "
                    f"such as `{name} = 1`, or rename the knob."
                )
        if given:
            self.untuned[name] = as_value(values[0])
        if defaults:
            self._defaults[name] = defaults
        else:
            self._macro_uses[name] = self._passages_using(name)

    def _definitions(self, knob: Knob) -> list[Definition]:
        return [each for file in self._files for each in definitions(file, knob)]

    def _passages_using(self, name: str) -> list[Passage]:
        return [
            passage
            for file in self._files
            for passage in file.code
            if passage.takes_lines and mentions(without_comments(passage.text), name)
        ]


def _replacing(passage: Passage, text: str) -> Edit:
    return Edit(passage.file.path, passage.start, passage.start + len(passage.text), text)


def _undefining(base: Definition) -> Edit:
    """An edit that undefines TUNE_BASE. Setting it to 0 would still satisfy `#ifdef`."""
    edit = _replacing(base.value, "0")
    opening = re.search(rf"(?:define[ \t]+|(-D) ?){BASE}[ \t=]*$", base.value.before(80))
    if opening is None:
        return edit
    text = f"-U{BASE}" if opening[1] else f"undef {BASE}"
    return replace(edit, start=edit.start - len(opening[0]), text=text)


def _define_edits(macros: Mapping[Passage, list[str]]) -> Iterator[Edit]:
    """Edits that insert `#define` lines at the start of each passage."""
    for passage, lines in macros.items():
        text = "".join(f"#define {line}\n" for line in lines)
        # A #define must start a line, but Python may append this string to another mid-line.
        opening = re.match(r"\\?\n", passage.text) if passage.file.tree else None
        at = passage.start + (opening.end() if opening else 0)
        is_on_own_line = not passage.file.tree or (opening and opening[0] == "\n")
        yield Edit(passage.file.path, at, at, text if is_on_own_line else f"\n{text}")
