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
    def __init__(self, sources: Mapping[Path, str]) -> None:
        self._files = [SourceFile(path, text) for path, text in sources.items()]
        self._directives = list(directives(c for file in self._files for c in file.comments))
        self._declared = declared_knobs(self._directives)
        knobs = tuple(self._declared)
        conditions = (each for each in self._directives if each.kind == "REQUIRE")
        self.space = Space(knobs, [Requirement(each, knobs) for each in conditions])
        self._defaults: dict[str, list[Definition]] = {}
        self._users: dict[str, list[Passage]] = {}  # of each name that is passed as a macro
        self.untuned: Settings = {}
        for knob in knobs:
            self._locate(knob)
        self._own_base = self._definitions(Knob(BASE, "base"))

    @property
    def macros(self) -> dict[str, bool]:
        """The knobs without a default, and whether anything here uses each."""
        return {name: bool(users) for name, users in self._users.items()}

    def require_used(self) -> None:
        for knob, comment in self._declared.items():
            if not self.macros.get(knob.name, True):
                raise comment.refusal(
                    f"Nothing defines {knob.name}, and no .cu file or triple-quoted string uses "
                    f"it. Mend the name, or give it a default such as `{knob.name} = 1`."
                )

    def base(self) -> list[Edit]:
        """As in CCCL, TUNE_BASE stands in for the macros that the base does not get."""
        if not self._users or self._own_base:
            return []
        return list(_prefixed({passage: [f"{BASE} 1"] for passage in self._using(BASE)}))

    def variant(self, settings: Settings) -> list[Edit]:
        edits = [
            _replacing(each.value, each.spelled(settings[name]))
            for name, defaults in self._defaults.items()
            for each in defaults
        ]
        macros: dict[Passage, list[str]] = {}
        for name, users in self._users.items():
            for passage in users:
                macros.setdefault(passage, []).append(f"{name} {settings[name]}")
        return [*edits, *_prefixed(macros), *map(_undoing, self._own_base)]

    @property
    def skeleton(self) -> list[str]:
        """The sources without comments, and without what only chooses among the variants."""
        edits = self.variant({knob.name: "" for knob in self.space.knobs})
        comments = {directive.comment for directive in self._directives}
        for file in self._files:  # in a Python string, `//` may be anything
            comments.update(c for c in file.comments if not file.tree or c.text[0] == "#")
        edits += [_replacing(comment, "") for comment in comments]
        texts = (edited(file.path, file.text, edits) for file in self._files)
        return [line.rstrip() for text in texts for line in text.split("\n") if line.strip()]

    def _locate(self, knob: Knob) -> None:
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
        # A field overrides the C++ default, so only a Python default can feed it.
        is_fed = any(each.in_python for each in defaults)
        for each in found:
            if not given or (each.kind == "field" and not is_fed):
                raise each.value.refusal(
                    f"{name} has no value here that can be replaced. Give it a plain default, "
                    f"such as `{name} = 1`, or rename the knob."
                )
        if given:
            self.untuned[name] = as_value(values[0])
        if defaults:
            self._defaults[name] = defaults
        else:
            self._users[name] = self._using(name)

    def _definitions(self, knob: Knob) -> list[Definition]:
        return [each for file in self._files for each in definitions(file, knob)]

    def _using(self, name: str) -> list[Passage]:
        return [
            passage
            for file in self._files
            for passage in file.code
            if passage.takes_lines and mentions(without_comments(passage.text), name)
        ]


def _replacing(passage: Passage, text: str) -> Edit:
    return Edit(passage.file.path, passage.start, passage.start + len(passage.text), text)


def _undoing(base: Definition) -> Edit:
    """`#ifdef` would take a TUNE_BASE of 0 for the base."""
    edit = _replacing(base.value, "0")
    opening = re.search(rf"(?:define[ \t]+|(-D) ?){BASE}[ \t=]*$", base.value.before(80))
    if opening is None:
        return edit
    text = f"-U{BASE}" if opening[1] else f"undef {BASE}"
    return replace(edit, start=edit.start - len(opening[0]), text=text)


def _prefixed(macros: Mapping[Passage, list[str]]) -> Iterator[Edit]:
    for passage, lines in macros.items():
        text = "".join(f"#define {line}\n" for line in lines)
        # A string may be joined to another in the middle of a line.
        opening = re.match(r"\\?\n", passage.text) if passage.file.tree else None
        at = passage.start + (opening.end() if opening else 0)
        is_on_own_line = not passage.file.tree or (opening and opening[0] == "\n")
        yield Edit(passage.file.path, at, at, text if is_on_own_line else f"\n{text}")
