"""`#!POPCORN` headers, as each parser reads them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.source.submission.headers import intended_directives, read_as_cli, read_as_server

BOARD, GPU = "#!POPCORN leaderboard b", "#!POPCORN gpu H100"
REFUSED = "refused"


def summary(reading):
    return REFUSED if reading.refusals else (reading.board, reading.gpus)


@pytest.mark.parametrize(
    ("text", "server", "cli"),
    [
        (f"{BOARD}\n{GPU}\n", ("b", ("H100",)), ("b", ("H100",))),
        ("#!/bin/python\n# note\n//!POPCORN\tLeaderBoard  B extra\n", ("B", ()), ("B", ())),
        (f"{BOARD}\n\n{GPU}\n", ("b", ()), ("b", ("H100",))),
        (f'x = """\n{BOARD}\n"""', (None, ()), ("b", ())),
        (f" {BOARD}\n{GPU}", (None, ()), (None, ("H100",))),
        (f"\ufeff{BOARD}\n{GPU}", (None, ()), (None, ("H100",))),
        (f"{BOARD}\r\n{GPU}\r\n", ("b", ("H100",)), ("b", ("H100",))),
        (f"{BOARD}\r{GPU}\r", ("b", ("H100",)), ("b", ())),
        (f"{GPU}\n#!POPCORN gpus L4", REFUSED, (None, ("L4",))),
        (f"{GPU}\n{GPU}", REFUSED, (None, ("H100",))),
        ("#!POPCORN mode test", REFUSED, (None, ())),
        (f"{BOARD}\n#!POPCORN leaderboard", REFUSED, ("b", ())),
        (f"{GPU}\n#!POPCORN gpu", REFUSED, (None, ())),
        ("#!POPCORN", REFUSED, (None, ())),
        ("#!POPCORN gpu A100 L4", (None, ("A100", "L4")), REFUSED),
        ("#!POPCORN gpu A100,L4", (None, ("A100,L4",)), (None, ("A100,L4",))),
        ("# !POPCORN gpu L4\n#!popcorn gpu L4\n#!POPCORN: gpu L4", (None, ()), (None, ())),
    ],
)
def test_each_parser_reads_as_the_real_one_does(text, server, cli):
    assert summary(read_as_server(text)) == server
    assert summary(read_as_cli(text)) == cli


def test_near_misses_are_understood_but_strings_are_not_directives():
    text = '  # !popcorn: GPUs A100, L4  # both\n"""\n#!POPCORN gpu B200\n"""\n#!popcorns\n'
    assert [(d.line, d.key, d.values) for d in intended_directives(text)] == [
        (1, "gpu", ("A100", "L4"))
    ]


PIECES = ["#!POPCORN", "//!POPCORN", "gpu", "leaderboard", "x", " ", "\t", "\n", "#", '"""', "("]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_whatever_the_server_sees_the_cli_sees_too(text):
    server = read_as_server(text).directives
    assert read_as_cli(text).directives[: len(server)] == server
    assert {d.line for d in server} <= {d.line for d in intended_directives(text)}
