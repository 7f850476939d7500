"""Reusing the host half of a CUDA source's object, where an edit has changed only device code.

nvcc's last step compiles the host code with the device's binary pasted in. Here the host code
names the binary's file instead, so that its assembly can be cached and only the assembler runs.
"""

import re
from collections.abc import Callable
from pathlib import Path

from popcorn_kit.worker.compile.cache import Cache
from popcorn_kit.worker.compile.units import Unit

_STEP = re.compile(r'(.* )-c -x c\+\+( .* )"([^"]+)\.cudafe1\.cpp" -o ("[^"]+")\s*')
_BINARY = re.compile(r'(?m)(?:^"\.quad .*\n)+')
# nvcc's front end leaves the device's function bodies in the host's text, switched off.
_NOT_HOST_CODE = re.compile(r"(?m)^#if 0\n(?:.*\n)*?#endif\n|^# \d+.*\n")


def compile_host_half(step: str, unit: Unit, cache: Cache, shell: Callable[[str], str]) -> str:
    """Do the work of nvcc's last step, and return the compiler's output."""
    parts = _STEP.fullmatch(step)
    if not parts or "-flto" in step:  # the linker would compile it again, with the binary gone
        return shell(step)
    compiler, flags, stem, output = parts.groups()
    host, stubs, wrapper, assembly = (
        Path(stem + suffix) for suffix in (".cudafe1.cpp", ".cudafe1.stub.c", ".fatbin.c", ".s")
    )
    included = f'".incbin \\"{Path(stem).name}.fatbin\\"\\n"\n'
    text = _BINARY.sub(lambda _: included, wrapper.read_text())
    wrapper.write_text(re.sub(r"fatbinData\[\d+\]", "fatbinData[]", text))

    host_text, stubs_text = (each.read_text(errors="surrogateescape") for each in (host, stubs))
    code = host_text + _renumbered(stubs_text) + wrapper.read_text() + compiler + flags
    code = cache.with_aliases(_NOT_HOST_CODE.sub("", code).replace(str(host.parent), ""))
    key = cache.key(unit, unit.command[:1], "host half", code.replace("\n", ""))
    if found := cache.get(key):
        log = str(found[0])
        assembly.write_bytes(found[1])
    else:
        log = shell(f'{compiler}-S -x c++{flags}"{host}" -o "{assembly}"')
        cache.put(key, (log, assembly.read_bytes()))
    return log + shell(
        f'{compiler}-c -x assembler{flags}-I"{host.parent}" "{assembly}" -o {output}'
    )


def _renumbered(stubs: str) -> str:
    """The stubs' temporaries are numbered on from the device code's, so an edit renames them."""
    numbers: dict[str, str] = {}
    return re.sub(
        r"\b__T\d+\b", lambda name: numbers.setdefault(name[0], f"__T{len(numbers)}"), stubs
    )
