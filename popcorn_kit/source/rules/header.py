"""Headers that the server or popcorn-cli would refuse, miss or misread."""

from collections.abc import Iterator

from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.headers import Reading, read_as_cli, read_as_server

_REMEDY = "`pk pack` fixes this."


def header_faults(submission: Submission) -> Iterator[Finding]:
    if submission.saved.startswith("\ufeff"):
        message = "The BOM hides the header from the server, and line 1 from popcorn-cli."
        yield Finding("bom", f"{message} {_REMEDY}", "warn", line=1)
    # The BOM is reported above, so the other checks read the file without it.
    text = submission.saved.removeprefix("\ufeff")
    server, cli = read_as_server(text), read_as_cli(text)
    for who, reading in (("The server", server), ("popcorn-cli", cli)):
        for line, reason in reading.refusals:
            message = f"{who} refuses this directive: {reason}. {_REMEDY}"
            yield Finding("header-rejected", message, line=line)
    yield from _ignored_or_missing(submission, server, cli)
    yield from _wrong_values(submission, server, cli)


def _ignored_or_missing(submission: Submission, server: Reading, cli: Reading) -> Iterator[Finding]:
    by_server = {directive.line for directive in server.directives}
    by_cli = {directive.line for directive in cli.directives}
    intended = submission.directives
    for line in sorted((by_cli | {directive.line for directive in intended}) - by_server):
        message = (
            "popcorn-cli obeys this directive, but the server reads only the opening comments."
            if line in by_cli
            else "Both parsers skip this line: a directive starts `#!POPCORN ` in column 1."
        )
        yield Finding("header-ignored", f"{message} {_REMEDY}", "warn", line=line)
    missing = [key for key in ("leaderboard", "gpu") if all(each.key != key for each in intended)]
    if missing and submission.problem.board:
        message = f"No directive gives the {' or the '.join(missing)}, so an upload needs flags."
        yield Finding("header-missing", f"{message} {_REMEDY}", "warn", line=1)


def _wrong_values(submission: Submission, server: Reading, cli: Reading) -> Iterator[Finding]:
    problem = submission.problem
    for directive in dict.fromkeys(server.directives + cli.directives):
        if directive.key == "leaderboard" and directive.values:
            name = directive.values[0]
            if name != name.lower() and name == server.board:
                message = f"The server refuses {name!r}: a board's name is lower case. {_REMEDY}"
                yield Finding("header-rejected", message, line=directive.line)
            elif name != problem.header_name:
                message = f"An upload would go to {name!r}, not to {problem.header_name}. {_REMEDY}"
                yield Finding("header-board", message, "warn", line=directive.line)
        elif directive.key == "gpu":
            for name in directive.values:
                if name not in problem.gpus:
                    message = (
                        f"{problem.header_name} has no GPU {name!r}. Write one of "
                        f"{', '.join(problem.gpus)}; letter case matters."
                    )
                    yield Finding("header-gpu", message, "warn", line=directive.line)
