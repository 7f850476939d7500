"""Python literals that are easy to read and evaluate to exactly a given text."""

from popcorn_kit.source.submission.headers import is_directive


def literal(text: str) -> str:
    """A triple-quoted literal for `text`: raw if possible, or else with escapes."""
    lines = text.split("\n")
    is_plain = all(line.replace("\t", " ").isprintable() for line in lines)
    if is_plain and not any(map(is_directive, lines)):
        for quotes in ('"""', "'''"):
            if quotes not in text and not text.endswith((quotes[0], "\\")):
                return f"r{quotes}{text}{quotes}"
    body = "\n".join(map(_escaped, lines))
    # A closing quote would merge with the delimiter. Other lone quotes stay as they are.
    ending = '\\"' if body.endswith('"') else body[-1:]
    return '"""' + body[:-1].replace('"""', '""\\"') + ending + '"""'


def _escaped(line: str) -> str:
    escaped = "".join(
        char if char == "\t" or (char.isprintable() and char != "\\") else ascii(char)[1:-1]
        for char in line
    )
    # popcorn-cli would obey a directive even inside a string.
    return escaped.replace("!", "\\x21", 1) if is_directive(line) else escaped
