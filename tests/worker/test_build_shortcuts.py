"""A shortcut is taken where it is safe, and never changes what a build does."""

import re
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.base.cuda.gpus import build_targets
from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.worker.compile import compiler as compiler_module
from popcorn_kit.worker.compile import cpp_names, nvcc_steps, ptxas_threads
from popcorn_kit.worker.compile.architectures import for_one_architecture
from popcorn_kit.worker.compile.units import CommandError
from tests.support.building import compiler, new_unit, value_of
from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk_json, write

# Torch's headers in miniature, so that each case takes a fraction of a second.
TINY_TORCH = {
    "ATen/core/Tensor.h": """
        namespace at { struct Tensor { int size; }; }
        namespace std { inline int root(float x) { return 1; } }
        inline int width(double x) { return 8; }""",
    "ATen/DeviceGuard.h": "",
    "ATen/TensorOperators.h": "",
    "ATen/ops/empty_like.h": "",
    "ATen/ops/zeros.h": "namespace at { inline Tensor zeros(int size) { return {size}; } }",
    "ATen/ops/twice.h": "namespace at { inline int twice(Tensor x) { return 1; } }",
    "ATen/ops/tensor.h": "namespace at { inline Tensor tensor() { return {1}; } }",
    "ATen/ATen.h": """
        #include <ATen/core/Tensor.h>
        #include <ATen/ops/zeros.h>
        #include <ATen/ops/tensor.h>
        #include <ATen/ops/twice.h>
        #define LOG(x) 100
        namespace std { inline int width(float x) { return 4; } }
        using std::width;
        namespace c10 { struct Half { operator float() { return 0; } }; }
        namespace std { inline int root(c10::Half x) { return 2; } }
        extern "C" { int pipe(int ends[2]); enum { kReady }; }
        namespace at {
        template <int N> struct Array {};
        inline int helper(Tensor x) { return 1; }
        inline Tensor tile() { return {0}; }
        namespace native { inline int answer() { return 42; } }
        }""",
    "torch/factories.h": "namespace torch { inline at::Tensor tensor() { return {2}; } }",
    "torch/types.h": (
        "#include <ATen/ATen.h>\n#include <torch/factories.h>\n"
        "namespace torch {\nusing namespace at;\nconstexpr int kInt32 = 3;\n}"
    ),
}
INCLUDE = "#include <torch/types.h>\n"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny torch")
    for name, text in TINY_TORCH.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#pragma once\n{text}\n")
    return folder


def outcome(tiny, name, source, flags, quick):
    """What the code returns, or None if it does not compile; and the shortcuts."""
    program, pic = (find_tool("nvcc"), "-Xcompiler=-fPIC") if ".cu" in name else ("c++", "-fPIC")
    unit = new_unit(name, source, *flags, program=program, torchs=(pic, "-isystem", str(tiny)))
    try:
        (step,), _ = compiler(unit, quick, objects=tiny / f"objects{quick}").build([unit])
    except CommandError:
        return None, ()
    return value_of(unit), step.shortcuts


def returning(expression, before=""):
    return f'{INCLUDE}{before}\nextern "C" int value() {{ return {expression}; }}\n'


CASES = {
    "tensors": (returning("torch::zeros(torch::kInt32).size"), [], 3, True),
    "a local may share a hidden name": (
        returning("[] { int pipe = 4; return pipe; }()"),
        [],
        4,
        True,
    ),
    "a local lambda hides a function of torch's": (
        returning("[] { auto helper = [](at::Tensor) { return 6; }; return helper({}); }()"),
        [],
        6,
        True,
    ),
    "a harmless macro flag": (returning("BLOCK"), ["-DBLOCK=5", "-O3"], 5, True),
    "needs more than the stand-in": (returning("at::native::answer()"), [], 42, False),
    "torch's own overload": (returning("torch::tensor().size"), [], 2, False),
    "tests for a hidden macro": (
        returning("X", "#ifdef LOG\n#define X 1\n#else\n#define X 2\n#endif"),
        [],
        1,
        False,
    ),
    "a global collides": (returning("pipe", "int pipe = 1;"), [], None, False),
    "an enumerator collides": (returning("1", "enum Step { kReady };"), [], None, False),
    "a macro declares it": (returning("1", "#define M(n) int n;\nM(pipe)"), [], None, False),
    "a name is a macro": (returning("LOG(1)", "int LOG(int x) { return x; }"), [], None, False),
    "an open namespace": (returning("tile", "using namespace at; int tile = 1;"), [], None, False),
    "a flag breaks the headers": (returning("N"), ["-DN=4"], None, False),
    "a macro ahead of them": ("#define N 4\n" + returning("N"), [], None, False),
    "an old standard": (returning("1"), ["-std=c++98"], None, False),
    "torch:: without torch's header": (
        returning("torch::kInt32").replace("torch/types", "ATen/ATen"),
        [],
        None,
        False,
    ),
    "a call also finds an operator": (
        returning("twice(at::Tensor{1})", "int twice(at::Tensor x) { return 2; }"),
        [],
        None,
        False,
    ),
    "a call also finds a helper": (
        returning("helper(at::Tensor{1})", "int helper(at::Tensor x) { return 2; }"),
        [],
        None,
        False,
    ),
    "an operator's name, not called": (returning("6", "int twice(at::Tensor x);"), [], 6, True),
    "a harmless macro ahead": ("#define BLOCK 7\n" + returning("BLOCK", INCLUDE), [], 7, True),
    "a namespace of its own": (returning("8", "namespace native { int types; }"), [], 8, True),
    "another system's header": (
        returning("9", "#ifdef _WIN32\n#include <windows.h>\n#endif"),
        [],
        9,
        False,
    ),
    "a global function has more overloads": (returning("width(1.f)"), [], 4, False),
    "the same, qualified": (returning("::width(1.f)"), [], 4, False),
    "torch overloads a standard function": (returning("std::root(1.f)"), [], 1, False),
    "a typo": (returning("oops"), [], None, False),
}


@pytest.mark.parametrize(("source", "flags", "value", "is_slim"), CASES.values(), ids=CASES)
def test_slim_headers_change_nothing(tiny, source, flags, value, is_slim):
    assert outcome(tiny, "main.cpp", source, flags, quick=False) == (value, ())
    assert outcome(tiny, "main.cpp", source, flags, quick=True) == (
        value,
        ("slim-headers",) * is_slim,
    )


@pytest.mark.nvcc
def test_cuda_without_tensors_gets_no_headers_unless_a_name_collides(tiny):
    kernel = "namespace { __global__ void k(float* x) { *x = 1; } }\nvoid go() { k<<<1, 1>>>(0); }"
    flags = ["-O3", "-Xcompiler", "-O3", "-Xptxas", "-O3", "-D", "WIDE=1"]
    plain = outcome(tiny, "cuda.cu", returning("7", kernel), flags, quick=True)
    assert plain == (7, ("no-headers", "side-by-side"))
    colliding = returning("7", "__device__ int pipe;")
    assert outcome(tiny, "cuda.cu", colliding, [], quick=True) == (None, ())


@pytest.mark.nvcc
def test_an_edit_of_device_code_alone_reuses_the_host_half_with_its_new_lines(monkeypatch):
    commands, run = [], nvcc_steps.run
    monkeypatch.setattr(nvcc_steps, "run", lambda *given: commands.append(given[0]) or run(*given))

    def build(body, text, kind="int"):
        kernel = f"static __global__ void k(int* x) {{\n{body}\n}}\nvoid go() {{ k<<<1, 1>>>(0); }}"
        source = (
            f"{kernel} constexpr int at(const char*, int line) {{ return line; }}"
            f'extern "C" int value() {{ {kind} line = at(__FILE__, __LINE__);'
            f'return 100 * line + sizeof R"(\n#if 0\n{text}\n#endif\n)"; }}'
        )
        flags = "-Xcompiler=-fPIC", "--no-compress"
        unit = new_unit("cuda.cu", source, *flags, program=find_tool("nvcc"), torchs=())
        (unit.folder / "cuda.fatbin").write_text("as an earlier build with --keep leaves it")
        commands.clear()
        compiler(unit).build([unit])
        has_new_kernel = re.search(r"\d+", body)[0].encode() in unit.output.read_bytes()
        return value_of(unit), has_new_kernel, any(" -S " in each[-1] for each in commands)

    assert build("*x = 1234567;", "a") == (417, True, True)
    assert build("*x = 7654321;\nif (sinf(x[1]) > min(x[2], 1)) x[3] = 0;", "a") == (
        517,
        True,
        False,
    )
    assert build("*x = 1234567;", "ab", "constexpr int") == (418, True, True)


@pytest.mark.nvcc
def test_a_host_half_is_not_reused_for_other_lines_options_or_paths_that_it_depends_on():
    def value(padding, option, run="/runs/0"):
        write("options", option)
        source = f"__global__ void k() {{\n{padding}\n}}\n"
        source += 'extern "C" int value() { return __builtin_LINE() * (char(-1) < 0 ? 1 : -1)'
        source += f' + "{run}/k.cubin"[6] - 48; }}'
        flags = "-Xcompiler=-fPIC", "-Xcompiler=@../options"
        unit = new_unit("cuda.cu", source, *flags, program=find_tool("nvcc"), torchs=())
        compiler(unit, run_folder=Path(run)).build([unit])
        return value_of(unit)

    signed, unsigned = "-fsigned-char", "-funsigned-char"
    assert [value("", signed), value("\n", signed), value("\n", unsigned)] == [4, 5, -5]
    assert value("", signed, "/runs/3") == 7


@pytest.mark.nvcc
def test_ptxas_on_all_cores_counts_only_if_it_gives_the_ordinary_code(monkeypatch):
    monkeypatch.setattr(ptxas_threads, "_MIN_BYTES", 0)
    monkeypatch.setattr(ptxas_threads, "usable_cores", lambda: 4)
    unit = new_unit("cuda.cu", "", program=find_tool("nvcc"), torchs=())
    step = 'ptxas -arch=sm_90 -m64 "k.ptx" -o "k.cubin" '

    def assemble(last, threads_also=""):
        """The options that each call of ptxas had, beyond the step's."""
        kernels = (
            f".visible .entry k{n}(.param .u64 p) {{\n.reg .u64 a;\nld.param.u64 a, [p];\n"
            f"st.global.u32 [a], {value};\nret;\n}}\n"
            for n, value in enumerate((1, 2, last))
        )
        write("k.ptx", "".join(kernels), ".version 8.0\n.target sm_90\n.address_size 64\n")
        calls = []

        def shell(command):
            calls.append(command.partition(" --")[2])
            command += threads_also if "--split" in command else ""
            folder = Path(find_tool("ptxas")).parent
            return subprocess.check_output(f"{folder}/{command}", shell=True, text=True)

        ptxas_threads.assemble(step, unit, compiler(unit).cache, shell)
        made = ptxas_threads._code_digests(Path("k.cubin"))
        shell(step)
        assert made == ptxas_threads._code_digests(Path("k.cubin")) and len(set(made.values())) == 3
        return sorted(calls[:-1])

    assert assemble(3) == [""]
    assert assemble(4) == ["entry k2", "split-compile 4"]
    assert assemble(4, " -O0") == ["", "split-compile 4"]


@pytest.mark.nvcc
def test_side_by_side_steps_give_nvccs_own_code():
    source = (ROOT / "submissions/histogram_v2/tuned.cu").read_text()
    flags = "-O3", "-arch=sm_90", "--use_fast_math", "-DWORDS=two words"
    codes = []
    for quick in (False, True):
        unit = new_unit("cuda.cu", source, *flags, program=find_tool("nvcc"), torchs=())
        (step,), _ = compiler(unit, quick, objects=f"objects{quick}").build([unit])
        assert step.shortcuts == ("side-by-side",) * quick
        image = unit.folder / "image"
        extract = ["objcopy", "-O", "binary", "--only-section=.nv_fatbin", unit.output, image]
        subprocess.run(extract, check=True)
        codes.append(image.read_bytes())
    assert codes[0] == codes[1] != b""


def gencodes(*numbers):
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers]


KERNEL = "__global__ void k(int* x) { __syncthreads(); atomicAdd(x, 1); }\n"


@pytest.mark.parametrize(
    ("source", "flags", "targets"),
    [
        (KERNEL, gencodes(80, 90, 100), "sm_90"),
        (KERNEL, [word for flag in gencodes(80, 90) for word in flag.split("=", 1)], "sm_90"),
        (KERNEL, gencodes(80, 100), "sm_80 sm_100"),
        (KERNEL, gencodes(70, 90), "sm_70 sm_90"),
        (
            KERNEL.replace("__syncthreads()", 'asm("fence.proxy.async;")'),
            gencodes(80, 90),
            "sm_80 sm_90",
        ),
        (KERNEL.replace("int", "float4"), gencodes(80, 90), "sm_80 sm_90"),
        (KERNEL.replace("threads", "_other"), gencodes(80, 90), "sm_80 sm_90"),
        ("#if __CUDA_ARCH__ < 900\n#error\n#endif\n", gencodes(80, 90), "sm_80 sm_90"),
        ("__shared__ float s[16384];", gencodes(80, "90a"), "sm_80 sm_90a"),
        ("void __launch_bounds__(256, 2) k();", gencodes(80, "90a"), "sm_90a"),
        ("void __launch_bounds__(256, 2, 4) k();", gencodes(80, 90), "sm_80 sm_90"),
        (KERNEL, [*gencodes(86, 90), "-Xptxas=-Werror"], "sm_86 sm_90"),
        ("#include <mma.h>\n" + KERNEL, gencodes(80, 90), "sm_80 sm_90"),
    ],
)
def test_other_architectures_are_dropped_only_if_they_cannot_fail(source, flags, targets):
    command = for_one_architecture(new_unit("cuda.cu", source, *flags, program="nvcc"), 90)
    assert build_targets(command) == tuple(targets.split())


@pytest.mark.nvcc
def test_an_architecture_that_nvcc_does_not_know_still_fails(tiny):
    source = KERNEL + 'extern "C" int value() { return 1; }'
    narrowed = outcome(tiny, "cuda.cu", source, gencodes(80, 90), quick=True)
    assert narrowed == (1, ("one-architecture", "side-by-side"))
    assert outcome(tiny, "cuda.cu", source, gencodes(90, 99), quick=True) == (None, ())


def test_a_typo_is_told_before_the_ordinary_build_confirms_it(tiny):
    unit, said = new_unit("main.cpp", returning("oops"), torchs=("-isystem", str(tiny))), []
    with pytest.raises(CommandError):
        compiler(unit, on_provisional_error=lambda unit, error: said.append(error)).build([unit])
    assert [(error.line, "oops" in error.text) for error in said] == [(3, True)]


@pytest.mark.nvcc
@pytest.mark.long
def test_real_torch_headers_are_slimmed():
    """The first run compiles, unless the same code has done so in an earlier run of the tests."""
    check = "check", ROOT / "benchmarks/tensor_typed.py", "--timeout", 900  # for a busy machine
    runs = [pk_json(*check, "--case", "size=5120")[1] for _ in range(2)]
    assert {each["verdict"] for each in runs} == {"pass"}
    shortcuts = [step["shortcuts"][0] for run in runs for step in run["builds"]]
    assert shortcuts == ["slim-headers"] * 4
    assert [step["cached"] for step in runs[1]["builds"]] == [True, True]


@pytest.mark.nvcc
def test_an_edit_of_the_kernel_leaves_the_binding_in_the_cache(empty_cache):
    def cached_after_writing(value):
        sources = f'"int binding;", "__global__ void k(int* x) {{ *x = {value}; }}"'
        text = "from torch.utils.cpp_extension import load_inline\n"
        text += f"load_inline('k', {sources}, no_implicit_headers=True, is_python_module=False)\n"
        _, result = pk_json("diff", write("k.py", text + HISTOGRAM, HEADER), "--case", "size=16")
        return {step["source"]: step["cached"] for step in result["builds"]}

    assert cached_after_writing(1) == {"main.cpp": False, "cuda.cu": False}
    assert cached_after_writing(2) == {"main.cpp": True, "cuda.cu": False}


DECLARATIONS = [
    "int @;",
    "constexpr int first = f(1, 2), @ = 3;",
    "static float @[4] = {1, 2};",
    "template <int N, class T = int> __global__ void __launch_bounds__(256) @(T* x) { int local; }",
    "struct @ : Base<int> { int local; };",
    "enum Kind { kFirst, @ };",
    "enum class @ { local };",
    "typedef void (*@)(int local);",
    "using @ = std::pair<int, int>;",
    "using std::@;",
    'extern "C" { void @(const char* local = "{;"); }',
    "namespace { char @ = '{'; }",
    "namespace @ { }",
]


@given(st.lists(st.sampled_from(DECLARATIONS), min_size=1), st.sampled_from(["", "a", "a::b"]))
def test_every_declared_name_is_found_in_its_namespace(declarations, namespace):
    code = "\n".join(text.replace("@", f"name{n}") for n, text in enumerate(declarations))
    found = cpp_names.scan(f"namespace {namespace} {{\n{code}\n}}")
    assert found.balanced
    assert found.scopes[namespace] >= {f"name{n}" for n in range(len(declarations))}
    assert "local" not in found.everything


@given(st.text("{}()<>;=\"'\\#\n a:,", max_size=60))
def test_any_text_can_be_scanned(text):
    assert all(
        re.fullmatch(r"\w+(\(\))?", name) for name in cpp_names.scan(text).scopes[cpp_names.GLOBAL]
    )


def test_a_missing_header_is_not_confirmed_by_a_second_build(tiny, monkeypatch):
    source = f"{INCLUDE}#include <cublas_v9.h>\n"
    unit = new_unit("main.cpp", source, torchs=("-isystem", str(tiny)))
    builds = Mock(wraps=compiler_module.compile_plainly)
    monkeypatch.setattr(compiler_module, "compile_plainly", builds)
    with pytest.raises(CommandError, match=r"cublas_v9\.h: No such file"):
        compiler(unit).build([unit])
    assert builds.call_count == 1
