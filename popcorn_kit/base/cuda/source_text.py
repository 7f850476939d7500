"""Comments, kernels and host functions in CUDA source text."""

import re
from functools import cache

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_ATTRIBUTE = re.compile(r"\b__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_KERNEL = re.compile(r"\b__global__\b[^(){};]*?(?<![\w#])(\w+)\s*\(")
_FUNCTION = re.compile(r"([^;{}()]*?)\b(\w+)\s*\(([^;{}()]*)\)\s*\{")


def without_comments(source: str) -> str:
    """Blank out comments, keeping every offset."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    return _COMMENT_OR_STRING.sub(blank, source)


def comments(source: str) -> list[tuple[int, int]]:
    """The start and end offsets of each comment."""
    return [each.span() for each in _COMMENT_OR_STRING.finditer(source) if each[0][0] == "/"]


def kernel_names(source: str) -> list[str]:
    """The `__global__` functions, except those that a macro defines under another name."""
    return list(dict.fromkeys(_KERNEL.findall(_declarations(source))))


def without_conditionals(source: str) -> str:
    """The lines that no `#if` encloses."""
    kept, depth = [], 0
    for line in without_comments(source).splitlines(keepends=True):
        depth += bool(re.match(r"\s*#\s*if", line)) - bool(re.match(r"\s*#\s*endif", line))
        kept += [] if depth else [line]
    return "".join(kept)


def host_functions(source: str) -> list[tuple[str, list[str]]]:
    """The name and parameters of each host function whose parameters hold no parentheses."""
    heads = map(_FUNCTION.fullmatch, re.split(r"(?<=[;{}])", _declarations(source)))
    return [
        (head[2], [" ".join(each.split()) for each in head[3].split(",")])
        for head in heads
        if head and head[1].strip() and not re.search(r"__(?:global|device)__", head[1])
    ]


def _declarations(source: str) -> str:
    """The source without comments, preprocessor directives and attributes that take arguments."""
    return _ATTRIBUTE.sub(" ", re.sub(r"(?m)^[ \t]*#(?:.*\\\n)*.*", "", without_comments(source)))


@cache  # a trace can hold a million launches of a few kernels
def short_name(kernel: str) -> str:
    """A demangled kernel name without `void`, template arguments and parameters."""
    name = re.sub(r"\(anonymous namespace\)::|<?unnamed>::", "", kernel).removeprefix("void ")
    return name.partition("<")[0].partition("(")[0].strip() or name


def uses_cuda(python: bytes) -> bool:
    """Whether an evaluator times with a GPU's clock, or calls torch.cuda unconditionally."""
    is_unconditional = b"torch.cuda" in python and b"cuda.is_available" not in python
    return is_unconditional or bool(re.search(rb"cuda\.(?:Event|CUDAGraph)|do_bench", python))
