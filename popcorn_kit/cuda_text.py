"""Facts read from CUDA source, and from what nvcc, g++ and ptxas print."""

import re
from dataclasses import dataclass

from popcorn_kit.records import KernelResources

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_ATTRIBUTE = re.compile(r"\b__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_KERNEL = re.compile(r"\b__global__\b[^(){};]*?(?<![\w#])(\w+)\s*\(")
_ERROR = re.compile(
    r"^(?P<file>[^\n]*?\.\w+)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?): "
    r"(?:fatal |catastrophic )?error[^:\n]*: (?P<text>.*)$",
    re.MULTILINE,
)
_FUNCTION = re.compile(r"([^;{}()]*?)\b(\w+)\s*\(([^;{}()]*)\)\s*\{")
_ENTRY = re.compile(r"Compiling entry function '(\w+)' for '(\w+)'")


@dataclass(frozen=True)
class CompilerError:
    file: str
    line: int
    text: str


def without_comments(source: str) -> str:
    """Blank out comments, keeping every offset."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    return _COMMENT_OR_STRING.sub(blank, source)


def comments(source: str) -> list[tuple[int, int]]:
    """Where each starts and ends."""
    return [each.span() for each in _COMMENT_OR_STRING.finditer(source) if each[0][0] == "/"]


def kernel_names(source: str) -> list[str]:
    """The `__global__` functions, except those that a macro defines under another name."""
    return list(dict.fromkeys(_KERNEL.findall(_declarations(source))))


def host_functions(source: str) -> list[tuple[str, list[str]]]:
    """The name and the parameters of each that is defined with plain parameters."""
    heads = map(_FUNCTION.fullmatch, re.split(r"(?<=[;{}])", _declarations(source)))
    return [
        (head[2], [" ".join(each.split()) for each in head[3].split(",")])
        for head in heads
        if head and head[1].strip() and not re.search(r"__(?:global|device)__", head[1])
    ]


def _declarations(source: str) -> str:
    """Without comments, directives, and attributes that have arguments."""
    return _ATTRIBUTE.sub(" ", re.sub(r"(?m)^[ \t]*#(?:.*\\\n)*.*", "", without_comments(source)))


def short_name(kernel: str) -> str:
    """A demangled name without its types."""
    name = re.sub(r"\(anonymous namespace\)::|<?unnamed>::", "", kernel).removeprefix("void ")
    return name.partition("<")[0].partition("(")[0].strip() or name


def compiler_errors(log: str) -> list[CompilerError]:
    errors = (
        CompilerError(match["file"], int(match["nvcc"] or match["gcc"]), match["text"].strip())
        for match in _ERROR.finditer(log)
    )
    return list(dict.fromkeys(errors))


def kernel_resources(ptxas_log: str) -> list[KernelResources]:
    """Read `-Xptxas -v`. Names stay mangled."""

    def amount(unit: str, text: str) -> int:
        match = re.search(rf"(\d+) {unit}", text)
        return int(match[1]) if match else 0

    _, *parts = _ENTRY.split(ptxas_log)
    return [
        KernelResources(
            name,
            target,
            registers=amount("registers", text),
            spill_bytes=amount("bytes spill stores", text),
            stack_bytes=amount("bytes stack frame", text),
            shared_bytes=amount("bytes smem", text),
        )
        for name, target, text in zip(parts[0::3], parts[1::3], parts[2::3], strict=True)
    ]
