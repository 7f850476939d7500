"""Assembling a file of many kernels on all cores, with the ordinary ptxas as a check.

NVIDIA does not promise that `--split-compile` gives the same machine code. So its output is used
only if each kernel's code is, byte for byte, what the ordinary ptxas has made of that kernel: in an
earlier build, or now. The ordinary one thus works only on the kernels that have changed.
"""

import hashlib
import re
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.linux import usable_cores
from popcorn_kit.worker.compile.cache import Cache
from popcorn_kit.worker.compile.units import CommandError, Unit

_STEP = re.compile(r'(ptxas .* )"([^"]+\.ptx)"\s+-o "([^"]+)"\s*')
_KERNEL = re.compile(r"(?ms)^(?:\.\w+ )?\.entry (\w+).*?^}")
# Comments, line information, and the numbers that a new kernel shifts in all later ones.
_INCIDENTAL = re.compile(r"//.*|\t\.(?:loc|file)\b.*\n|(?:\$L__[A-Za-z_]+|__local_depot)\d+")
_MIN_BYTES, _MIN_CORES = 500_000, 4  # that much PTX takes about a second
_MAX_CHANGED_SHARE = 0.5


def assemble(step: str, unit: Unit, cache: Cache, shell: Callable[[str], str]) -> str:
    """Do one of nvcc's steps, which may be ptxas, and return its output."""
    parts = _STEP.fullmatch(step)
    if not parts or usable_cores() < _MIN_CORES or Path(parts[2]).stat().st_size < _MIN_BYTES:
        return shell(step)
    program, source, output = parts[1], Path(parts[2]), Path(parts[3])
    ptx = cache.with_aliases(_INCIDENTAL.sub("", source.read_text(errors="replace")))
    shared = _KERNEL.sub("", ptx).partition("\t.section\t.debug")[0].split()
    base = cache.key(unit, unit.command_without_name, "machine code", program, shared)
    texts = {kernel[1]: kernel[0] for kernel in _KERNEL.finditer(ptx)}
    keys = {name: hash_of(base, text) for name, text in texts.items()}
    ordinary = {name: entry[0] for name, key in keys.items() if (entry := cache.get(key))}
    changed = [name for name in keys if name not in ordinary]

    def note(cubin: Path, names: list[str]) -> None:
        digests = _code_digests(cubin)
        for name in digests.keys() & names:
            ordinary[name] = digests[name]
            cache.put(keys[name], (digests[name], b""))

    if sum(len(texts[name]) for name in changed) < _MAX_CHANGED_SHARE * len(ptx):
        part = output.with_suffix(".changed")
        with suppress(CommandError), ThreadPoolExecutor() as pool:  # the step itself reports errors
            whole = pool.submit(shell, f"{step} --split-compile {usable_cores()}")
            if changed:
                shell(f'{program}"{source}" -o "{part}" --entry {",".join(changed)}')
                note(part, changed)
            log, digests = whole.result(), _code_digests(output)
            if all(name in digests and digests[name] == ordinary.get(name) for name in keys):
                return log
    log = shell(step)
    note(output, list(keys))
    return log


def _code_digests(cubin: Path) -> dict[str, str]:
    """By function, a digest of its machine code, which is a section of this ELF file."""
    content = cubin.read_bytes()
    table, size, count, names_index = struct.unpack_from("<40xQ10xHHH", content)
    sections = [struct.unpack_from("<I20xQQ", content, table + n * size) for n in range(count)]
    names_start, digests = sections[names_index][1], {}
    for name_offset, start, length in sections:
        name_start = names_start + name_offset
        name = content[name_start : content.index(b"\0", name_start)].decode()
        if name.startswith(".text."):
            code = content[start : start + length]
            digests[name.removeprefix(".text.")] = hashlib.sha256(code).hexdigest()
    return digests
