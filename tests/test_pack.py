"""`pk pack`."""

import ast
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.pack import pack
from popcorn_kit.source.submission.headers import read_as_cli, read_as_server
from popcorn_kit.source.submission.literals import literal
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, codes, pk, pk_json, write
from tests.support.problems import small_problem

AWKWARD = ['"', '"""', "'''", "'", "\\", "\n", "\r", "\0", "\t", "é", "\u2028", "{}", "x", "\x0c"]
CUDA = '#define A \\\n  "\\n"\n// """ and \'\'\' and µs\n//!POPCORN gpu L4\nchar q = \'"\';\n'


def packed_text(path, **options):
    packed = pack(path, check=False, **options)
    assert packed.output, packed.result.findings
    return packed.output.read_bytes().decode()


def value_of(name, text):
    """Run a packed file where none of its sources is."""
    scope = {"__file__": "/nowhere/submission.py"}
    exec(text, scope)
    return scope[name]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from([*AWKWARD, "#!POPCORN gpu L4"]), max_size=8).map("".join) | st.text()
)
def test_a_literal_is_exact_and_holds_no_directive(text):
    assert ast.literal_eval(literal(text)) == text
    assert not read_as_cli(literal(text)).directives


@pytest.mark.parametrize(
    "reading",
    [
        'SOURCE = Path(__file__).with_suffix(".cu").read_text()',
        'SOURCE = Path(__file__).resolve().with_name("k.cu").read_text(encoding="utf-8")',
        'HERE = Path(__file__).parent\nµ, SOURCE = "é", (HERE / "k.cu").read_text()',
        'NAME = "k"\nSOURCE = (Path(__file__).parents[1] / "a b" / f"{NAME}.cu").read_text()',
        'SOURCE = open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "k.cu")).read()',
        'SOURCE = open(os.path.dirname(__file__) + "/k.cu", "r").read()',
        'with open("k.cu") as file:\n    SOURCE = file.read()',
        'def read():\n    with Path("k.cu").open() as f:\n        return f.read()\nSOURCE = read()',
        'def read(name):\n    return Path(name).read_text()\nSOURCE = read("k.cu")',
        'def read(n):\n    with open(n) as f:\n        return f.read()\nSOURCE = read("k.cu")',
        "SOURCE = f\"{Path('k.cu').read_text()}\"",
    ],
)
def test_a_cu_file_is_inlined_exactly(reading):
    write("a b/k.cu", "\ufeff" + CUDA.replace("\n", "\r\n"))
    source = f"import os\nfrom pathlib import Path\n{reading}\n{HISTOGRAM}"
    text = packed_text(write("a b/k.py", source, HEADER))
    assert value_of("SOURCE", text) == CUDA
    assert read_as_cli(text).gpus == ("H100",)


def test_inlined_headers_preprocess_as_the_originals_do():
    write("inc/once.cuh", '#pragma once\nint once;\n#include "../sub/cycle.cuh"\n')
    write(
        "sub/cycle.cuh",
        '#ifndef CYCLE\n#define CYCLE\n#include "../inc/once.cuh"\nint cycle;\n#endif',
    )
    write("sub/twice.inl", "int NAME;  // no guard, on purpose \n")
    write("late.h", "#pragma once\nint late;\n")
    source = """
        #if 0
        #include "late.h"
        #endif
        /*
        #include "sub/twice.inl"
        */
        #  include <once.cuh>  // through the include path
        #include "inc/once.cuh"
        #define NAME first
        #include "sub/twice.inl"
        #undef NAME
        #include "sub/twice.inl"
        #include "late.h"
    """
    write("k.cu", source)
    code = 'SOURCE = open("k.cu").read()\ndict(extra_include_paths=["inc"])\n'
    write(
        "elsewhere/packed.cu",
        value_of("SOURCE", packed_text(write("k.py", code + HISTOGRAM, HEADER))),
    )

    def tokens(*arguments):
        command = ["c++", "-E", "-P", "-x", "c++", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    assert tokens("elsewhere/packed.cu") == tokens("-Iinc", "k.cu")
    assert "late;" in tokens("elsewhere/packed.cu")


def test_a_header_included_from_a_python_string_is_inlined():
    write("common.cuh", "int shared;\n")
    source = 'SOURCE = """\n#include "common.cuh"\n#include "cuda.h"\n"""\n' + HISTOGRAM
    text = packed_text(write("k.py", source, HEADER))
    assert value_of("SOURCE", text) == '\nint shared;\n#include "cuda.h"\n'


LINES = [
    *HEADER.splitlines(),
    *("#!POPCORN gpus L4 B200", "#!POPCORN mode test", "#!POPCORN", "  #!popcorn gpu A100"),
    *("#!/usr/bin/env python", "# comment", "", "x = 1", 'TEXT = """\n#!POPCORN gpu B200\n"""'),
]


@given(
    st.lists(st.sampled_from(LINES), max_size=7),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
@settings(max_examples=60)
def test_any_header_is_mended_and_the_code_is_unchanged(lines, newline, has_bom):
    source = "\n".join([*lines, HISTOGRAM])
    path = write("histogram_v2/k.py", "", "\ufeff" * has_bom + source.replace("\n", newline))
    text = packed_text(path, gpu="a100")
    assert text.startswith(HEADER.replace("H100", "A100"))
    assert "\r" not in text
    for reading in (read_as_server(text), read_as_cli(text)):
        assert (len(reading.directives), reading.refusals) == (2, ())
    assert ast.dump(ast.parse(text)) == ast.dump(ast.parse(source))
    assert packed_text(write("again.py", "", text)) == text


def test_the_board_gets_its_live_name():
    text = packed_text(write("k.py", HISTOGRAM, "#!POPCORN leaderboard Grayscale\n"))
    assert read_as_server(text).board == "grayscale_v2"


def test_only_an_unedited_packed_file_is_replaced_unasked():
    path, output = write("k.py", HISTOGRAM, HEADER), Path("k_packed.py")
    packed_text(path)
    assert "gpu L4" in packed_text(path, gpu="L4")
    edited = output.read_text().replace("256", "257")
    output.write_text(edited)
    with pytest.raises(KitError, match="--force"):
        packed_text(path)
    assert output.read_text() == edited
    assert "257" not in packed_text(path, force=True).rpartition("# Packed")[0]
    with pytest.raises(KitError, match="own source"):
        packed_text(path, output=path, force=True)


@pytest.mark.parametrize(
    ("flags", "words"), [(["--gpu", "MI300"], "B200, H100"), (["-o", "k.txt"], "takes a .py")]
)
def test_what_the_server_would_not_take_is_a_usage_error(flags, words):
    done = pk("pack", write("k.py", HISTOGRAM, HEADER), *flags)
    assert done.returncode == 2
    assert words in done.stderr


def test_a_refused_file_is_not_written_even_without_the_check():
    status, result = pk_json(
        "pack", write("k.py", "\n\n# stream\n" + HISTOGRAM, "\n" + HEADER), "--no-check"
    )
    assert (status, codes(result), result["findings"][0]["line"]) == (1, ["banned-word"], 4)
    assert not Path("k_packed.py").exists()


def test_the_packed_text_is_tested_unless_told_not_to(host):
    problem = small_problem()
    wrong = write("wrong.py", returning("'wrong'"), HEADER)
    assert pk("pack", wrong, "--problem", problem).returncode == 1
    assert not Path("wrong_packed.py").exists()
    status, result = pk_json("pack", wrong, "--no-check")
    assert (status, result["verdict"], Path("wrong_packed.py").exists()) == (0, "not-run", True)
    status, result = pk_json("pack", write("right.py", returning()), "--problem", problem)
    assert (status, result["verdict"], result["findings"]) == (0, "pass", [])
    assert (host.workers[-1].source, host.workers[-1].is_cold) == (
        Path("right_packed.py").read_text(),
        True,
    )


@pytest.mark.parametrize(
    "assignment",
    [
        """SOURCE = '#include "u.cuh"\\nint n[{}];'.format(3)""",
        """TEXT = '#include "u.cuh"\\nint n[%d];'\nSOURCE = TEXT % 3""",
        """N = 3\nSOURCE = f'#include "u.cuh"\\nint n[{N:d}];'""",
    ],
)
def test_formatting_a_source_leaves_its_headers_alone(assignment):
    header = "int odd(int v) { return v % 2; }\n"
    write("u.cuh", header)
    text = packed_text(write("k.py", f"{assignment}\n{HISTOGRAM}", HEADER))
    assert value_of("SOURCE", text) == header + "int n[3];"


@pytest.mark.parametrize(
    "sources", ['sources=[str(Path(__file__).parent / "part.cpp")]', "FILES", '"part.cpp"']
)
def test_the_sources_of_cpp_extension_load_are_packed(sources):
    write("part.h", "constexpr int ONE = 1;\n")
    write("part.cpp", '#include "part.h"\nextern "C" int one() { return ONE; }\n')
    text = f"""
        import ctypes
        from pathlib import Path
        from torch.utils.cpp_extension import load
        {'FILES = ["part.cpp"]' if sources == "FILES" else ""}
        assert Path("part.cpp").exists()
        try:
            library = ctypes.CDLL(load("part", {sources}, is_python_module=False))
        except Exception:
            raise
        def custom_kernel(data):
            return data[0].bincount(minlength=256) * library.one()
    """
    assert pk("pack", write("k.py", text, HEADER), "--no-check").returncode == 0
    packed = write("elsewhere/k.py", Path("k_packed.py").read_text())
    assert pk_json("diff", packed, "--case", "size=16")[1]["findings"] == []
