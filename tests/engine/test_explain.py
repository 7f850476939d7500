"""Pointing a compiler's or a sanitizer's report at the user's own line."""

from pathlib import Path

from popcorn_kit.engine.explain.builds import compile_errors
from popcorn_kit.engine.plans.sanitizer import parse_reports
from popcorn_kit.model.protocol import Build
from popcorn_kit.source.submission import read_submission
from popcorn_kit.source.submission.locate import locate
from tests.support.kit import HEADER, write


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
