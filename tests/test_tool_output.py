"""Reading what compilers, their flags and compute-sanitizer say."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HEADER, write

from popcorn_kit.base.cuda.compiler_errors import compiler_errors
from popcorn_kit.base.cuda.gpus import SM, build_targets, runs_on
from popcorn_kit.base.cuda.source_text import kernel_names, without_comments
from popcorn_kit.engine.checks.sanitizer import parse_reports
from popcorn_kit.engine.explain.builds import compile_errors
from popcorn_kit.model.protocol import Build
from popcorn_kit.source.submission import read_submission
from popcorn_kit.source.submission.locate import locate


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [
        (["-O3"], "T4 L4 A100 H100 B200"),
        (["-arch=native"], "T4 L4 A100 H100 B200"),
        (["-arch=sm_100"], "B200"),
        (["-arch", "sm_89"], "L4 H100 B200"),
        (["--gpu-architecture=compute_80", "--gpu-code=sm_80"], "L4 A100"),
        (["-gencode=arch=compute_90a,code=sm_90a"], "H100"),
        (["-gencode", "arch=compute_90,code=[sm_90,compute_90]"], "H100 B200"),
        (
            ["-gencode arch=compute_75,code=sm_75", "-gencode=arch=compute_100f,code=sm_100f"],
            "T4 B200",
        ),
    ],
)
def test_which_gpus_a_build_runs_on(flags, gpus):
    assert [gpu for gpu, sm in SM.items() if runs_on(build_targets(flags), sm)] == gpus.split()


def test_kernel_names():
    source = """
        // __global__ void commented(int);
        #define KERNEL(name) \\
            __global__ void name(int)
        template <int N> __global__ void __launch_bounds__(max(N, (32)), 2) first(int* x) {}
        extern "C" __global__ __cluster_dims__(2, 1, 1)
        void second () {}
        __device__ void helper() {}
    """
    assert kernel_names(source) == ["first", "second"]


@given(st.lists(st.sampled_from(["/*", "*/", "//", "\n", '"', "\\", "x"])).map("".join))
def test_blanking_comments_keeps_every_offset(source):
    blanked = without_comments(source)
    assert all(
        new == old or (new == " " and old != "\n") for old, new in zip(source, blanked, strict=True)
    )


def test_errors_of_both_compilers():
    log = (
        '/a b/cuda.cu(12): error: identifier "y" is undefined\n'
        "/a b/cuda.cu(13): warning #177-D: unused\n"
        "/a b/main.cpp:3:10: fatal error: x.h: No such file or directory\n"
    )
    assert [(error.file, error.line) for error in compiler_errors(log)] == [
        ("/a b/cuda.cu", 12),
        ("/a b/main.cpp", 3),
    ]


def test_a_generated_line_is_traced_through_repeats_and_formatting():
    source = (
        'S = f"""void a() {{\n  sync();\n}}\nvoid b() {{\n  int n = {SIZE};\n  sync();\n}}"""\n'
    )
    submission = read_submission(write("k.py", source, HEADER))
    generated = (
        "#include <cuda.h>\nvoid a() {\n  sync();\n}\nvoid b() {\n  int n = 8;\n  sync();\n}"
    )
    assert [locate(submission, generated, line)[1] for line in range(2, 8)] == [3, 4, 5, 6, 7, 8]
    assert locate(submission, "unrelated text", 1) is None


def test_an_error_in_a_library_header_points_at_the_line_that_led_there():
    submission = read_submission(write("k.py", 'S = """\nint a;\nsort(thing);\n"""', HEADER))
    log = (
        "Error building extension 'k': \n/cuda/cub/sort.cuh(99): error: no operator matches\n"
        '  detected during instantiation of "void sort(T)" at line 3 of /build/cuda.cu\n'
    )
    build = Build({"cuda.cu": "\nint a;\nsort(thing);\n"}, ())
    (finding,) = compile_errors(log, build, submission)
    assert (Path(finding.file).name, finding.line) == ("k.py", 5)


def test_sanitizer_reports():
    lines = [
        "COMPUTE-SANITIZER",
        "Invalid __global__ write of size 4 bytes",
        "    at oob(float *, int)+0x80 in cuda.cu:1",
        "    Access to 0x7f3f12800100 is out of bounds",
        "",
        "Error: Race reported between Write access at race(float *)+0xb0 in cuda.cu:3",
        "    and Read access at race(float *)+0xc0 in cuda.cu:4 [256 hazards]",
        "",
        "Error: process didn't terminate successfully",
        "ERROR SUMMARY: 2 errors",
    ]
    reports = parse_reports("".join(f"========= {line}\n" for line in lines))
    assert [(report.title, report.kernel, report.places) for report in reports] == [
        ("Invalid __global__ write of size 4 bytes", "oob(float *, int)", (("cuda.cu", 1),)),
        ("Race reported", "race(float *)", (("cuda.cu", 3), ("cuda.cu", 4))),
    ]
