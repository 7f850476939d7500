"""Reusing the host half of a CUDA source's object, where an edit has changed only device code.

nvcc's last step compiles the host code with the device's binary pasted in. Here the host code
names the binary's file instead, so that its assembly can be cached and only the assembler runs.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from popcorn_kit.worker.compile.cache import Cache, Entry
from popcorn_kit.worker.compile.units import CommandError, Unit

_STEP = re.compile(r'(.* )-c -x c\+\+( .* )"([^"]+)\.cudafe1\.cpp" -o ("[^"]+")\s*')
_BINARY = re.compile(r'(?m)(?:^"\.quad .*\n)+')
_BINARY_PATH = "POPCORN_KIT_FATBIN"  # stands for a path, which differs in every build
# nvcc's front end leaves the device's function bodies in the host's text, switched off.
_DEVICE_CODE = re.compile(r"(?m)^#if 0\n(?:.*\n)*?#endif\n")
_LINE_LAYOUT = re.compile(r"(?m)^# \d+.*\n|\n")
_FILE_NAME = re.compile(r'(?m)^# \d+ "(.*)"')
_LINE_TABLE = "popcorn_kit_lines"
_USES_LINES = re.compile(r" -g|__builtin_LINE|source_location")


def compile_host_half(step: str, unit: Unit, cache: Cache, shell: Callable[[str], str]) -> str:
    """Do the work of nvcc's last step, and return the compiler's output."""
    parts = _STEP.fullmatch(step)
    if not parts or "-flto" in step:  # the linker would compile it again, with the binary gone
        return shell(step)
    compiler, flags, stem, output = parts.groups()
    # In a build for several architectures the stem names one of them, and the binary's does not.
    fatbin = Path(stem).with_name(f"{unit.source.stem}.fatbin")
    host, wrapper, assembly = Path(f"{stem}.cudafe1.cpp"), Path(f"{fatbin}.c"), Path(f"{stem}.s")
    text = _BINARY.sub(lambda _: f'".incbin {_BINARY_PATH}\\n"\n', wrapper.read_text())
    wrapper.write_text(re.sub(r"fatbinData\[\d+\]", "fatbinData[]", text))

    def assembled() -> Entry:
        key = _key(unit, cache, stem, wrapper, compiler + flags)
        if not (entry := cache.get(key)):
            log = shell(f'{compiler}-S -x c++{flags}"{host}" -o "{assembly}"')
            cache.put(key, entry := (log, assembly.read_bytes()))
        return entry

    original = host.read_text(errors="surrogateescape")
    with_table, table = _with_line_table(original, unit.source)
    try:
        host.write_text(with_table, errors="surrogateescape")
        log, content = assembled()
    except CommandError:
        if not table:
            raise
        host.write_text(original, errors="surrogateescape")  # a line may have to be a constant
        log, content = assembled()
    binary = os.fsencode(json.dumps(str(fatbin), ensure_ascii=False))
    assembly.write_bytes(content.replace(_BINARY_PATH.encode(), binary) + table.encode())
    return str(log) + shell(f'{compiler}-c -x assembler{flags}"{assembly}" -o {output}')


def _with_line_table(host: str, source: Path) -> tuple[str, str]:
    """Have each `__FILE__, __LINE__` read its line from a table. Return that too, as assembly.

    TORCH_CHECK and its like hold their lines, which move with every new line in a kernel.
    """
    path = _in_strings(str(source))
    place = rf'"{path}"(, (?:__func__, )?(?:static_cast< ?uint32_t>\()?)([1-9]\d*)(?=[,)}}])'
    lines: list[str] = []

    def from_table(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[0]
        lines.append(match[2])
        return f'"{source}"{match[1]}+{_LINE_TABLE}[{len(lines) - 1}]'

    text = re.sub(f"{_DEVICE_CODE.pattern}|{place}", from_table, host)
    if not lines:
        return host, ""
    declaration = f'extern "C" __attribute__((visibility("hidden"))) const int {_LINE_TABLE}[];\n'
    table = f"\n.section .rodata\n.balign 4\n{_LINE_TABLE}: .4byte {', '.join(lines)}\n"
    return declaration + text, table


def _in_strings(path: str) -> str:
    """A regex for the path in the front end's output, which splits long strings."""
    return '(?:" ")?'.join(map(re.escape, path))


def _key(unit: Unit, cache: Cache, stem: str, binary_wrapper: Path, options: str) -> str:
    host, stubs, wrapper = (
        Path(file).read_text(errors="surrogateescape")
        for file in (f"{stem}.cudafe1.cpp", f"{stem}.cudafe1.stub.c", binary_wrapper)
    )
    files, host = set(_FILE_NAME.findall(host)), _DEVICE_CODE.sub("", host)
    if not _USES_LINES.search(options + unit.code):
        host, stubs = _LINE_LAYOUT.sub("", host), " ".join(_LINE_LAYOUT.sub(" ", stubs).split())
    scratch = str(Path(stem).parent)
    code = (host + _renumbered(stubs) + wrapper).replace(scratch, "")
    # Only `__FILE__` may keep an earlier run's folder. The code may open any other path.
    for file in sorted(files):
        if (alias := cache.with_aliases(file)) != file:
            code = alias.join(re.split(_in_strings(file), code))
    code += cache.with_aliases(options.replace(scratch, ""))
    # The code is preprocessed, so it shows any use of the extension's name.
    return cache.key(unit, unit.command_without_name, "host half", code)


def _renumbered(stubs: str) -> str:
    """Number the stubs' temporaries from 0. nvcc's numbers change with any device code edit."""
    numbers: dict[str, str] = {}
    return re.sub(
        r"\b__T\d+\b", lambda name: numbers.setdefault(name[0], f"__T{len(numbers)}"), stubs
    )
