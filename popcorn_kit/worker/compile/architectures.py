"""Building only for the GPU in use, if the build for other architectures could not fail."""

import re

from popcorn_kit.base.cuda.gpus import build_targets, runs_on
from popcorn_kit.worker.compile.cpp_names import identifiers, includes
from popcorn_kit.worker.compile.units import Unit

_GENCODE = re.compile(r"\0(?:-gencode|--generate-code)[=\0]arch=compute_(\d+)([af]?),[^\0]*")
_OLDEST_SM = 75
# The built-ins and headers that are the same on every GPU from _OLDEST_SM on.
_PORTABLE_BUILT_IN = re.compile(
    r"""(?x) __(global|device|host|shared|constant|restrict|forceinline|noinline|launch_bounds)__
    | __(align|FILE|LINE|func)__ | __sync(threads\w*|warp) | __threadfence(_block|_system)?
    | __(shfl(_up|_down|_xor)?|ballot|any|all|match_any)_sync | __activemask
    | __ld(g|ca|cg|cs|lu) | __st(wb|cg|cs|wt)
    | __(popc|clz|ffs|brev)(ll)? | __byte_perm | __u?mul(hi|24) | __\w+_as_\w+ | __saturatef
    | __(exp|log|log2|sin|cos|pow)f | __fdividef | __f(add|sub|mul|div|rcp|sqrt|maf)_r[nzud]"""
)
_PORTABLE_HEADER = re.compile(
    r"#\s*include\s*<(\w+|(std\w+|math|float)\.h|cuda(_runtime)?\.h|(torch|ATen|c10)/.*)>"
)
# Identifiers of features that differ between architectures.
_ARCH_SPECIFIC = re.compile(
    r"asm|\w*(?:[Hh]alf|[Bb][Ff]loat|[Ff]p8|[Cc]luster|GridDep|Programmatic)\w*"
)


def for_one_architecture(unit: Unit, sm: int) -> tuple[str, ...]:
    """The command without other GPUs' -gencode options, or unchanged if that is not safe."""
    command = "\0".join(unit.command)
    options = list(_GENCODE.finditer(command))
    kept = {each.group(1, 2) for each in options if _is_code_for(each[0], sm)}
    dropped = [each for each in options if each.group(1, 2) not in kept]
    if not (
        kept
        and dropped
        and _is_portable(unit, any(suffix for _, suffix in kept))
        and all(int(d[1]) >= _OLDEST_SM for d in dropped)
    ):
        return unit.command
    narrowed = _GENCODE.sub(lambda m: m[0] if m.group(1, 2) in kept else "", command)
    return tuple(narrowed.split("\0"))


def _is_code_for(option: str, sm: int) -> bool:
    """Whether a -gencode option makes machine code that runs on `sm`."""
    machine_code = [name for name in build_targets(option.split("\0")) if name.startswith("sm")]
    return bool(machine_code) and runs_on(machine_code, sm)


def _is_portable(unit: Unit, has_suffix: bool) -> bool:
    """Whether the source uses only features that are the same on every architecture."""
    used = identifiers(unit.code)
    has_atomics = any(word.startswith("atomic") for word in used)
    return (
        all(map(_PORTABLE_HEADER.fullmatch, includes(unit.code)))
        and all(_PORTABLE_BUILT_IN.fullmatch(word) for word in used if word.startswith("__"))
        and not any(map(_ARCH_SPECIFIC.fullmatch, used))
        # Suffixed targets such as sm_90a allow more static shared memory.
        and not (has_suffix and "__shared__" in used)
        # A third argument of __launch_bounds__ is for clusters.
        and not re.search(r"__launch_bounds__\s*\([^(),]*(?:\(|,[^(),]*[(,])", unit.code)
        and not re.search(r"Werror|as-error", " ".join(unit.own_flags))
        # Atomics on vectors came with Hopper.
        and not (has_atomics and {"float2", "float4"} & used)
        and not ({"atomicCAS", "atomicExch"} & used)
    )
