"""The server's static rules, and finding a submission's problem."""

from pathlib import Path

import kernelguard
import pytest

from popcorn_kit.errors import KitError
from popcorn_kit.source.rules import apply_rules, guard
from popcorn_kit.source.submission import find_submissions, read_submission
from tests.support.kit import HEADER, HISTOGRAM, ROOT, write


def broken_rules(content, name="k.py"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    findings = apply_rules(read_submission(Path(name), "histogram_v2"))
    return [(finding.code, finding.effect, finding.line) for finding in findings]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (HEADER, []),
        (HEADER.replace("\n", "\r\n"), []),
        pytest.param("\ufeff" + HEADER, [("bom", "warn", 1)], marks=pytest.mark.finds("bom")),
        pytest.param(
            "", [("header-missing", "warn", 1)], marks=pytest.mark.finds("header-missing")
        ),
        (HEADER + "#!POPCORN mode test\n", [("header-rejected", "fail", 3)]),
        (HEADER.replace("H100", "H100 L4"), [("header-rejected", "fail", 2)]),
        (HEADER.replace("histogram", "Histogram"), [("header-rejected", "fail", 1)]),
        pytest.param(
            HEADER.replace("H100", "h100"),
            [("header-gpu", "warn", 2)],
            marks=pytest.mark.finds("header-gpu"),
        ),
        pytest.param(
            HEADER.replace("histogram_v2", "sort_v2"),
            [("header-board", "warn", 1)],
            marks=pytest.mark.finds("header-board"),
        ),
        pytest.param(
            HEADER.replace("\n", "\n\n"),
            [("header-ignored", "warn", 3)],
            marks=pytest.mark.finds("header-ignored"),
        ),
        (HEADER.replace("#!POPCORN gpu", "# !popcorn gpu"), [("header-ignored", "warn", 2)]),
    ],
)
def test_headers(header, expected):
    assert broken_rules(header + HISTOGRAM) == expected


@pytest.mark.finds("empty-file", "not-utf8", "file-name")
def test_the_bytes_of_a_file():
    source = HEADER + HISTOGRAM
    assert broken_rules(" \n") == [("empty-file", "fail", None)]
    assert broken_rules(source.encode("utf-16")) == [("not-utf8", "fail", 1)]
    assert broken_rules((source + "# é").encode("latin-1")) == [("not-utf8", "fail", 5)]
    assert broken_rules(source, "K.PY") == [("file-name", "warn", None)]
    assert broken_rules(source + "return 1\n") == [("syntax-error", "fail", 5)]
    assert broken_rules(source + "\0")[0][0] == "syntax-error"


@pytest.mark.finds("too-large")
def test_the_size_limit_counts_bytes_and_inlined_files():
    source = HEADER + HISTOGRAM + "#"
    assert broken_rules(source.ljust(1_000_000, "x")) == []
    assert broken_rules(source + "é" * 500_000) == [("too-large", "fail", None)]
    write("big.cu", "x" * 600_000)
    reads = 'A = open("big.cu").read()\nB = open("big.cu").read()\n'
    assert broken_rules(HEADER + reads + HISTOGRAM) == [("too-large", "fail", None)]


def test_the_banned_word_is_found_in_headers_but_not_in_their_names():
    write("stream.cu", '#include "io.cuh"\n')
    write("io.cuh", "int a;\n#include <ioSTREAM>\n")
    path = write("k.py", 'SOURCE = open("stream.cu").read()\n' + HISTOGRAM, HEADER)
    (finding,) = apply_rules(read_submission(path))
    assert (finding.code, finding.file, finding.line) == ("banned-word", "io.cuh", 2)


def test_lines_after_an_inlined_file_keep_their_numbers():
    write("k.cu", "int a;\n" * 50)
    source = 'import torch\nS = open("k.cu").read()\nimport cupy\ntorch.cuda.synchronize = print\n'
    assert broken_rules(HEADER + source + HISTOGRAM) == [
        ("kernelguard", "fail", 6),
        ("server-import", "fail", 5),
    ]


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("import numpy, cupy.cuda", 3),
        ("from jax import numpy", 3),
        ("import numba, psutil, rich, scipy", None),
        ("import imp", 3),
        ("import inputs", 3),
        ("import popcorn_kit", 3),
        ("from .helper import work", 3),
        ("import importlib\nimportlib.import_module('jax')", 4),
        ("from task import RTOL", 3),
        ("import task as t\nN = t.BINS", 4),
        ("def build():\n    import jax\nbuild()", 4),
        ("try:\n    import jax\nexcept KeyError:\n    pass", 4),
        ("try:\n    import jax\nexcept ImportError:\n    import cupy", 6),
        ("import triton.language, cutlass, yaml, ctypes", None),
        ("from task import input_t, output_t, TestSpec", None),
        ("from reference import generate_input, verbose_allequal", None),
        ("def plot():\n    import matplotlib", None),
        ("try:\n    import jax\nexcept (ImportError, OSError):\n    pass", None),
        ("if __name__ == '__main__':\n    import pandas", None),
    ],
)
def test_imports(source, line):
    expected = [("server-import", "fail", line)] if line else []
    assert broken_rules(f"{HEADER}{source}\n{HISTOGRAM}") == expected


def test_a_package_that_one_of_the_servers_may_bring_is_a_warning(monkeypatch):
    installed = {"helion": ["helion"], "new_parser": ["New.Parser"], "plots": ["plots"]}
    needs = ["new-parser>=2", "plots; extra == 'dev'"]
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: installed)
    monkeypatch.setattr("importlib.metadata.requires", lambda name: needs)
    assert broken_rules(f"{HEADER}import new_parser\nimport plots\n{HISTOGRAM}") == [
        ("server-import", "warn", 3),
        ("server-import", "fail", 4),
    ]


def test_kernelguard_reads_an_unchanged_text_once(monkeypatch):
    source = f"{HEADER}import torch\ntorch.cuda.synchronize = print\n{HISTOGRAM}"
    assert broken_rules(source) == [("kernelguard", "fail", 4)]
    monkeypatch.delattr("kernelguard.analyze_code")
    assert broken_rules(source) == [("kernelguard", "fail", 4)]


def test_the_quick_kernelguard_matches_what_the_released_one_does():
    patch = "import sys\nharness = sys.modules['__main__']\nharness.time_kernel = print\n"
    wrong = (ROOT / "tests/data/kernels/wrong").glob("re[mp]*.py")
    for text in (patch + HISTOGRAM, *(file.read_text() for file in wrong)):
        quick, released = guard._analyse(text), kernelguard.analyze_code(text)
        for key in ("should_filter", "matched_patterns"):
            assert quick[key] == released[key]


def test_the_user_is_told_why_a_large_file_takes_a_while():
    said = []
    apply_rules(read_submission(write("k.py", HISTOGRAM + "#" * 300_000, HEADER)), said.append)
    assert said == ["k.py: applying the server's rules, which is slow at this size"]


def test_a_source_file_that_cannot_be_inlined_is_refused():
    write("k.cu", "int a;\n")
    source = 'from torch.utils.cpp_extension import load\nload("k", sorted({"k.cu"}))\n'
    assert broken_rules(HEADER + source + HISTOGRAM) == [("local-file", "fail", 4)]


def test_a_name_in_the_wrong_letter_case_is_explained():
    write("Kernel.CU", "int a;\n")
    submission = read_submission(write("k.py", 'open("kernel.cu").read()', HEADER))
    assert "there is Kernel.CU" in submission.flaw.message


def test_the_problem_comes_from_the_option_then_the_header_then_the_folder():
    headed = write("maxpool3d/a.py", HISTOGRAM, "#!POPCORN leaderboard grayscale_v2\n")
    assert read_submission(headed, "HISTOGRAM_V2").problem.name == "histogram_v2"
    assert read_submission(headed).problem.name == "grayscale"
    assert read_submission(write("maxpool3d/b.py", HISTOGRAM)).problem.name == "maxpool3d"
    with pytest.raises(KitError, match="Cannot tell which problem"):
        read_submission(write("c.py", HISTOGRAM))
    with pytest.raises(KitError, match="Keep one"):
        read_submission(write("d.py", HISTOGRAM, HEADER + "#!POPCORN leaderboard grayscale\n"))


def test_a_folder_means_its_submissions_and_nothing_else():
    wanted = [write("f/a.py", HISTOGRAM), write("f/sub/b.py", "", HEADER)]
    for name in ("f/.hidden/c.py", "f/env/d.py", "f/eval.py", "f/e.txt", "f/env/pyvenv.cfg"):
        write(name, HISTOGRAM)
    write("f/plot.py", "print(1)")
    assert find_submissions([Path("f"), wanted[0]]) == wanted


@pytest.mark.parametrize(
    "source",
    [
        'open("made.cu", "w").write("int a;")\nSOURCE = open("made.cu").read()',
        'if __name__ == "__main__":\n    print(open("absent.cu").read())',
    ],
)
def test_a_file_that_the_server_does_not_need_is_not_demanded(source):
    write("made.cu", "an old copy, with the word stream")
    assert broken_rules(f"{HEADER}{source}\n{HISTOGRAM}") == []


def test_a_local_include_that_nothing_answers_draws_a_warning():
    write("k.cu", '#include "cub/cub.cuh"\n#include "cuda.h"\n#include "typo.cuh"\n')
    source = HEADER + 'SOURCE = open("k.cu").read()\n' + HISTOGRAM
    assert broken_rules(source) == [("local-file", "warn", 3)]
