"""Finding the names that C++ text declares, from its braces. It may report too many."""

import re
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass

GLOBAL = ""
# torch's headers come to megabytes. A pattern that opens with a literal is scanned much faster.
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?<![0-9a-fA-F]')(?:\\.|[^'\\\n]){1,10}'""")
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:.*\\\n)*.*")
_INCLUDE = re.compile(r"(?m)^[ \t]*#[ \t]*include\b.*")
_MACRO = re.compile(r"(?m)^[ \t]*#[ \t]*(define|undef)[ \t]+(\w+)")
_NAMESPACE = re.compile(r"(\binline\s+)?\bnamespace\b\s*([\w:]*)[^;=]*$")
# What these braces hold belongs to the scope around them.
_TRANSPARENT_SCOPE = re.compile(r'\bextern\s*""\s*$|\benum\b(?!\s+(?:class|struct)\b)[^;()]*$')
_IMPORTED = re.compile(r"using(?<!\wusing)\s+[\w:]*::(\w+)\s*;|\(\s*\*\s*(\w+)\s*\)")
_NAMES_TORCH = re.compile(r"\b(?:c10|at|torch)::")
_BRACKETS = re.compile(r"\([^()]*\)"), re.compile(r"<[^<>;]*>")
_DECLARED = re.compile(r"(?<![\w:])([A-Za-z_]\w*)\s*(?=[@=;,\[{}]|:(?!:)|__)")
_KEYWORD_LIST = """
    alignas auto bool char const constexpr decltype double extern false float inline int long
    namespace noexcept operator short signed static static_assert struct template true typedef
    union unsigned using void volatile enum class final
"""
_KEYWORDS = {word + end for word in _KEYWORD_LIST.split() for end in ("", "()")}


@dataclass(frozen=True)
class Names:
    """The macros and the namespace-level names that some C++ text declares."""

    macros: frozenset[str]
    scopes: dict[str, frozenset[str]]  # by namespace; a function appears as both `f` and `f()`
    # By namespace: how often each function is declared there, or brought in by `using`.
    overloads: dict[str, dict[str, int]]
    balanced: bool = True  # False if braces do not pair up, as `#if` branches can cause

    @property
    def everything(self) -> frozenset[str]:
        return frozenset().union(*self.scopes.values())

    def of(self, *paths: str) -> frozenset[str]:
        """The names that are declared directly in these namespaces."""
        return frozenset().union(*(self.scopes.get(path, ()) for path in paths))

    def overload_count(self, name: str, *paths: str) -> int:
        return sum(self.overloads.get(path, {}).get(name, 0) for path in paths)

    def within(self, outermost: Container[str]) -> frozenset[str]:
        """The names in those namespaces, and in the ones nested in them."""
        return self.of(*(path for path in self.scopes if path.partition("::")[0] in outermost))


def identifiers(code: str) -> frozenset[str]:
    """The identifiers outside of string literals and #include lines."""
    distinct = " ".join(set(_INCLUDE.sub("", _LITERAL.sub(" ", code)).split()))
    return frozenset(re.findall(r"\b[A-Za-z_]\w*", distinct))


def unqualified_calls(code: str) -> frozenset[str]:
    """The functions called without a qualifier, to which argument-dependent lookup applies."""
    calls = re.findall(r"(?:(::|\.|->)\s*+)?\b([A-Za-z_]\w*+)\s*+(?:<[^<>;()]*>\s*)?\(", code)
    return frozenset(name for owner, name in calls if not owner)


def includes(code: str) -> list[str]:
    return [line.strip() for line in _INCLUDE.findall(code)]


def without_directives(code: str) -> str:
    return _DIRECTIVE.sub("", code)


def scan(code: str) -> Names:
    """Find the macros and the names that `code` declares. It must have no comments."""
    last_directive = {name: verb for verb, name in _MACRO.findall(code)}
    texts: dict[str, list[str]] = defaultdict(list)
    stack: list[str | None] = [GLOBAL]  # None stands for a function's or a class's body
    pieces = re.split(r"([{}])", _LITERAL.sub('""', without_directives(code)))
    balanced = True
    for text, brace in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        scope = stack[-1]
        if scope is not None:
            texts[scope].append(text + brace + ";")
        if brace == "{":
            stack.append(None if scope is None else _scope_after(text.rpartition(";")[2], scope))
        elif brace and len(stack) > 1:
            stack.pop()
        elif brace:
            balanced = False
    declared = {scope: _declared("".join(parts)) for scope, parts in texts.items()}
    overloads = {scope: functions for scope, (_, functions) in declared.items()}
    # In std, count only torch's overloads: a standard header's apply only to its own types.
    statements = "".join(texts.get("std", ())).split(";")
    overloads["std"] = _declared(";".join(filter(_NAMES_TORCH.search, statements)) + ";")[1]
    return Names(
        frozenset(name for name, verb in last_directive.items() if verb == "define"),
        {scope: names for scope, (names, _) in declared.items()},
        overloads,
        balanced and len(stack) == 1,
    )


def _scope_after(head: str, outer: str) -> str | None:
    """The scope that a brace after `head` opens, or None for a function's or a class's body."""
    if "namespace" in head and (namespace := _NAMESPACE.search(head)):
        name = "" if namespace[1] or namespace[2].startswith("__attribute") else namespace[2]
        return "::".join(filter(None, (outer, name)))
    may_be_transparent = "extern" in head or "enum" in head
    return outer if may_be_transparent and _TRANSPARENT_SCOPE.search(head) else None


def _declared(text: str) -> tuple[frozenset[str], dict[str, int]]:
    """The names that a namespace's text declares, and the number of each function's overloads."""
    text = re.sub(r"using(?<!\wusing)\s+namespace\b[^;]*", "", text)
    text = re.sub(r"(namespace (?<!\wnamespace )\w+)::[\w:]*", r"\1", text)
    imported = [name for name, _ in _IMPORTED.findall(text) if name]
    text = _IMPORTED.sub(r" \1\2;", text)
    for brackets, mark in zip(_BRACKETS, "@ ", strict=True):
        count = 1
        while count:
            text, count = brackets.subn(mark, text)
    text = re.sub(r"=[^;,]*", "=", text)
    functions = re.findall(r"(?<![\w:])(\w++)\s*@", text)
    names = frozenset((*_DECLARED.findall(text), *(f"{name}()" for name in functions))) - _KEYWORDS
    return names, Counter(name for name in (*functions, *imported) if name not in _KEYWORDS)
