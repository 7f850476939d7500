"""Directives, the space that they span, and the text of each variant."""

import json
import re
from itertools import islice, product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.knobs.edits import edited
from popcorn_kit.source.submission import read_submission
from popcorn_kit.source.submission.limits import as_read
from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk, write

CU, PY = Path("k.cu"), Path("k.py")
KNOB = "%RANGE% N n 1:9:1"


def space_of(*lines, path=CU):
    return Template({path: "\n".join(lines) + "\n"}).space


def variant(text, path, **settings):
    return edited(path, text, Template({path: as_read(text)}).variant(settings))


def test_a_dry_run_needs_no_problem_and_counts_as_cccl_does():
    spans = "-16:16:4", "0:4:1", "128:1024:128", "1:4:1", "1:3:1", "1:6:1"
    write(
        "my k.CU",
        "".join(
            f"int a{n} = TUNE_{n}; // %RANGE% TUNE_{n} k{n}  {s}\r\n" for n, s in enumerate(spans)
        ),
        "\ufeff",
    )
    found = json.loads(pk("tune", "--dry-run", "my k.CU", "--json").stdout)
    assert (found["space"], found["best"], found["trials"]) == (25_920, None, [])
    write("k.py", "from pathlib import Path\nPath(__file__).with_name('my k.CU').read_text()")
    assert "25,920 variants" in pk("tune", "--dry-run", "k.py").stdout
    assert not Path(".popcorn-kit").exists()


@pytest.mark.parametrize(
    ("name", "count"),
    [("conv1d/study", 120), ("histogram_v2/knobs", 240), ("grayscale/transform", 1124)],
)
def test_the_examples_have_their_spaces_and_run_at_a_point_of_them(name, count):
    template = Template(read_submission(ROOT / f"submissions/{name}.py").sources)
    assert (template.space.count, template.macros) == (count, {})
    assert template.space.point(template.untuned) is not None


@given(
    st.integers(-50, 50),
    st.integers(0, 100),
    st.integers(1, 30),
    st.sampled_from([" ", "  ", "\t"]),
)
def test_a_range_includes_its_end_when_a_step_lands_on_it(start, length, step, gap):
    words = "int x; //", "%RANGE%", "N", "n", f"{start}:{start + length}:{step}"
    (knob,) = space_of(gap.join(words)).knobs
    assert list(knob.values) == [
        n for n in range(start, start + length + 1) if (n - start) % step == 0
    ]


def test_choices_are_numbers_in_order_or_names_as_listed():
    knobs = space_of("// %choice% A a 16, 0.5f,-2,0x20", '/// %CHOICE% B b z,"y",ns::x').knobs
    assert [knob.values for knob in knobs] == [(-2, "0.5f", 16, "0x20"), ("z", "y", "ns::x")]
    assert [knob.is_algorithm for knob in knobs] == [False, True]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("// %RANGE% A a 1:4", "three integers"),
        ("// %RANGE% A a 1:4:1 // why", "nothing after"),
        ("// %RANGE% A a 1.5:4:1", "three integers"),
        ("// %RANGE% A a 1:4:0", "upwards"),
        ("// %RANGE% A a 4:1:1", "upwards"),
        ("// %RANGE% A 1:4:1", "lacks"),
        ("// %RANGE% A a_b 1:4:1", "letters and digits"),
        ("// %RANGE% 1A a 1:4:1", "knob's name"),
        ("// %RANGE% N other 1:4:1", "k.cu:1 has N already"),
        ("// %CHOICE% A n x,y", "has n already"),
        ("// %CHOICE% A a x,,y", "neither a number"),
        ("// %CHOICE% A a 1:4:1", "is a range"),
        ("// %CHOICE% A a x,$(y)", "neither a number"),
        ("// %CHOICE% A a 1,2,1", "2 times"),
        ("// %CHOICES% A a 1,2", "Write this as `%CHOICE%"),
        ("// %RANGE A a 1:4:1", "Write this as `%RANGE%"),
        ("/* %RANGE% A a 1:4:1 */", "in a // or # comment"),
        ("// the tile: %RANGE% A a 1:4:1", "must open"),
        ("// %REQUIRE% M > 1", "M is neither"),
        ("// %REQUIRE% N >", "Cannot read"),
        ("// %REQUIRE%", "Cannot read"),
        ("// %REQUIRE% __import__('os').abort()", "Cannot read"),
        ("// %REQUIRE% N ** 9 ** 9 > 1", "too large"),
        ("// %CHOICE% A a x,y\n// %REQUIRE% A * 10 ** 12", "fails for A = x"),
        ("// %REQUIRE% " + "(" * 400 + "1" + ")" * 400, "Cannot read"),
        ("#define N 1\n#define N 2", "one default"),
        ("#define N", "no value here"),
        ("#define N(x) x", "no value here"),
        ("void f() { const int N = blockDim.x; }", "no value here"),
        ("// keep it small: %REQUIRE% N < 3", "must open"),
        ("// %REQUIRE% N == 'typo'", "no knob's choice"),
        ("// %CHOICE% A a x,n\n// %REQUIRE% a == n", "a knob and a choice"),
    ],
)
def test_what_is_malformed_is_refused_with_its_line(line, words):
    done = pk("tune", "--dry-run", write(CU, f"// {KNOB}\n\n{line}\n"))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"error: k.cu:{3 + line.count(chr(10))}: ")
    assert words in done.stderr


def test_prose_strings_and_disabled_directives_are_no_knobs():
    lines = f'"""// {KNOB}"""', f"# # {KNOB}", "# %PATH% and %RANGE% are words", f"x = '# {KNOB}'"
    assert space_of(*lines, "# 50% range", path=PY).knobs == ()
    assert space_of(f'puts("// {KNOB}");').knobs == ()


@given(
    st.sampled_from(
        ["", "// %RANGE% ", "// %RANGE% M m 1:", "// %CHOICE% M m 1,", "// %REQUIRE% N"]
    ),
    st.lists(
        st.sampled_from(
            [
                *"%:,-19 \tNn(!/*#\"'\n",
                "// ",
                "%RANGE% ",
                "%CHOICE% ",
                "%REQUIRE% ",
                "N n ",
                "const ",
                "=",
                ";",
                "#define ",
            ]
        )
    ),
)
def test_any_text_gives_a_space_or_a_refusal_with_a_line(opening, pieces):
    try:
        space = space_of(f"// {KNOB}", opening + "".join(pieces))
    except KitError as error:
        assert re.match(r"k\.cu:\d+: ", str(error))
    else:
        assert space.count == len(set(space.shuffled(seed=0)))


@pytest.mark.parametrize(
    ("mark", "condition", "holds"),
    [
        (
            "//",
            "A * b <= 6 && !(A == 1) || M == y",
            lambda a, b, m: (a * b <= 6 and a != 1) or m == "y",
        ),
        ("#", "m != 'x' or 1 < a < b", lambda a, b, m: m != "x" or 1 < a < b),
        ("//", "A / 2 == 1 and -A % 2 == -1", lambda a, b, m: a == 3),
        ("#", "A / 2 == 1", lambda a, b, m: a == 2),
        ("#", "12 % B == 0 and B in (0, 3, 5)", lambda a, b, m: b == 3),
        ("//", "max(A, B) << 1 >= 2 ** 3", lambda a, b, m: max(a, b) >= 4),
    ],
)
def test_requirements_drop_combinations(mark, condition, holds):
    lines = "%RANGE% A a 1:4:1", "%RANGE% B b 0:5:1", "%CHOICE% M m x,y", f"%REQUIRE% {condition}"
    space = space_of(*(f"{mark} {line}" for line in lines), path=PY if mark == "#" else CU)
    kept = [tuple(space.settings(p).values()) for p in space.shuffled(0) if space.allows(p)]
    assert sorted(kept) == [each for each in product(range(1, 5), range(6), "xy") if holds(*each)]
    assert space.count == len(kept)


def test_a_huge_space_is_counted_and_drawn_from_without_being_listed():
    lines = [f"// %RANGE% K{n} k{n} 1:1000000:1" for n in range(10)]
    assert space_of(*lines).count == 10**60
    space = space_of(*lines, "// %REQUIRE% K0 < K1")
    assert (space.is_count_exact, space.count / 10**60) == (False, pytest.approx(0.5, abs=0.01))
    assert len(set(islice(space.shuffled(1), 100))) == 100


@pytest.mark.parametrize(
    "text",
    [
        "#define N <4> // why\n#define NN 4\nint x = N;",
        "#ifndef N\n  #  define N <(1 << 2)>\n#endif",
        "static constexpr unsigned N = <f(1, 2)>;  /* N = 4; */",
        "constexpr int M = f(1, 2), N{<4>}, O = N;",
        "const int N = <4>;\ntemplate <int N = 5> void f(const int N = 6) { int M = N == 4; }",
        "constexpr int f() { x.N = 3; return 1; }\nconstexpr Size<2> N = <4>;",
    ],
)
def test_a_value_replaces_a_default_in_cuda(text):
    text, marked = f"// {KNOB}\n{text}\n", re.compile(r"<(4|\(1 << 2\)|f\(1, 2\))>")
    assert variant(marked.sub(r"\1", text), CU, N=7) == marked.sub("7", text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é, N = 'é', 4  # N = 4", "é, N = 'é', 7  # N = 4"),
        (
            "def f(n):\n    N: int = 2 * 2\n    N = min(N, n)",
            "def f(n):\n    N: int = 7\n    N = min(N, n)",
        ),
        ("N = tl.constexpr(4)", "N = tl.constexpr(7)"),
        ("N = '4'", "N = '7'"),
        ("N = 4\ndef f(x):\n    N = len(x)", "N = 7\ndef f(x):\n    N = len(x)"),
        ('flags = ["-D", "N=4"]', 'flags = ["-D", "N=7"]'),
        ('s = "constexpr int N = Max<1, 2>::value;"', 's = "constexpr int N = 7;"'),
        ('N = 4\nf = "-DTUNE_BASE=1"', 'N = 7\nf = "-UTUNE_BASE"'),
        ('N = 4\ns = f"""\n#define N {N}\n"""', 'N = 7\ns = f"""\n#define N {N}\n"""'),
        ('N = 4\ns = r"""constexpr int N = 4;"""', 'N = 7\ns = r"""constexpr int N = 7;"""'),
        ('s = "#define N 4\\n" "int x;"', 's = "#define N 7\\n" "int x;"'),
        ('flags = ["-O3", "-DN=4"]', 'flags = ["-O3", "-DN=7"]'),
        ('s = """\nint x[N];"""', 's = """\n#define N 7\nint x[N];"""'),
        ('s = """int x[N];"""', 's = """\n#define N 7\nint x[N];"""'),
    ],
)
def test_a_value_replaces_a_default_in_python_or_becomes_a_macro(before, after):
    assert variant(f"# {KNOB}\n{before}\n", PY, N=7) == f"# {KNOB}\n{after}\n"


@given(st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=4, max_size=4), st.booleans())
def test_every_other_byte_stays_as_it_was_saved(ends, has_bom):
    def saved(value):
        lines = f"#define N {value}", f"// é {'{}'}", f"// {KNOB}", f"#define N {value}"
        return "\ufeff" * has_bom + "".join(map(str.__add__, lines, ends))

    assert variant(saved(4), CU, N=-10) == saved(-10)


def test_tune_base_stands_in_for_missing_macros_so_the_file_runs_untuned():
    cuda = f"// {KNOB}\n#if TUNE_BASE\n#define N 4\n#endif\nint x[N];\n"
    write(CU, cuda)
    reader = "from pathlib import Path\nS = Path(__file__).with_suffix('.cu').read_text()\n"
    submission = read_submission(write(PY, reader + HISTOGRAM, HEADER))
    assert f"#define TUNE_BASE 1\n{cuda}" in submission.bundle.text
    template = Template(submission.sources)
    tuned = submission.with_edits(template.variant({"N": 7}))
    assert (template.untuned, tuned.sources[CU]) == ({"N": 4}, f"#define N 7\n{cuda}")
    again = Template(tuned.sources)
    assert (again.untuned, again.base()) == ({"N": 7}, [])
    own = f"#ifndef TUNE_BASE\n#define TUNE_BASE 1\n#endif\n{cuda}"
    assert variant(own, CU, N=7) == "#define N 7\n" + own.replace(
        "define TUNE_BASE 1", "undef TUNE_BASE"
    )


@pytest.mark.parametrize(
    ("branches", "is_base_only"),
    [
        ("#if TUNE_BASE|#elif A|#else", False),
        ("#if A|#elif TUNE_BASE", True),
        ("#if A|#elif defined(TUNE_BASE)|#else", False),
        ("#ifndef TUNE_BASE|#elif A|#else", True),
        ("#if A|#elif !TUNE_BASE|#elif B", True),
        ("#ifdef TUNE_BASE|#if A|#else|#endif", True),
        ("#ifdef TUNE_BASE|#endif|#if A", False),
    ],
)
def test_a_default_is_kept_only_in_a_branch_that_needs_tune_base(branches, is_base_only):
    text = "\n".join([f"// {KNOB}", *branches.split("|"), "#define N 4", "#endif", "int x[N];\n"])
    assert ("#define N 4" in variant(text, CU, N=7)) == is_base_only


def test_the_skeleton_changes_with_the_code_but_not_with_ranges_or_defaults():
    def skeleton(span, default, code="int x[N];"):
        return Template({CU: f"// %RANGE% N n {span}\n#define N {default}\n{code}\n"}).skeleton

    assert (
        skeleton("1:4:1", 1)
        == skeleton("1:9:1", 3, "int x[N]; // why")
        != skeleton("1:4:1", 1, "int y[N];")
    )


@pytest.mark.parametrize(
    "text",
    [
        's = "#define N 2"\nflags = [f"-DN={size}"]',
        's = "#define N 2"\nflags = ["-DN=" + str(size)]',
        's = """int x[N];"""\ndef f(x):\n    N = x.shape[0]',
        "n = 1",
    ],
)
def test_a_knob_that_would_have_no_effect_is_refused_by_a_dry_run(text):
    done = pk("tune", "--dry-run", write(PY, f"# {KNOB}\n{text}\n"))
    assert (done.returncode, done.stderr[:12]) == (2, "error: k.py:")


def test_truth_is_spelled_as_each_language_does_and_doubled_signs_are_read():
    text = 'ON = True\ns = """\n// %%CHOICE%% ON on true,false\n#define ON True\n""" % ()\n'
    assert variant(text, PY, ON="false") == text.replace("= True", "= False").replace(
        "True", "false"
    )


def test_other_files_that_a_submission_reads_are_left_alone():
    sources = {CU: f"// {KNOB}\nint x[N];", Path("a.json"): '{"N": 1}', Path("a.py"): "def {N}("}
    assert [edit.path for edit in Template(sources).variant({"N": 7})] == [CU]
