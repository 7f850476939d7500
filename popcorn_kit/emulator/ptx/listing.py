"""A kernel's PTX or SASS as lines of text, each with the source that it comes from."""

import re
from collections.abc import Iterator

from popcorn_kit.emulator.ptx.locations import Locations
from popcorn_kit.emulator.ptx.syntax import Function, Module, Origin, Place

_SECTION = re.compile(r"(?m)^\.text\.(\S+):$")
_PLACE = re.compile(r'"([^"]*)", line (\d+)')
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s*(.*?)\s*;")


def ptx_listing(function: Function, module: Module) -> Iterator[tuple[Origin, str]]:
    locations = Locations(module.files)
    for line in map(" ".join, map(str.split, (function.body or "").split("\n"))):
        if line.startswith(".loc "):
            locations.advance(line.removeprefix(".loc"))
        elif line and not re.match(r"\.reg |\$L__(?:tmp|func_)\w+:", line):
            yield locations.next_origin(), line


def sass_listings(disassembly: str) -> dict[str, list[tuple[Origin, str]]]:
    """By mangled name, from the output of `nvdisasm -c -gi`."""
    _, *parts = _SECTION.split(disassembly)
    return {name: list(_sass(text)) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _sass(text: str) -> Iterator[tuple[Origin, str]]:
    origin: Origin = ()
    follows_place = False
    for line in text.split("\n"):
        if is_place := line.lstrip().startswith("//##"):  # one for each level of inlining
            places = tuple(Place(file, int(number)) for file, number in _PLACE.findall(line))
            origin = (*origin, *places) if follows_place else places
        elif (instruction := _INSTRUCTION.match(line)) and instruction[1] != "NOP":
            yield origin, " ".join(instruction[1].split())
        elif re.fullmatch(r"\.L\w+:", line):
            yield origin, line
        follows_place = is_place
