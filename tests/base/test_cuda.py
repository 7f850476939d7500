"""Reading CUDA source, nvcc's flags and compilers' errors."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.base.cuda.compiler_errors import compiler_errors
from popcorn_kit.base.cuda.gpus import SM, build_targets, runs_on
from popcorn_kit.base.cuda.source_text import kernel_names, without_comments, without_conditionals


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


def test_kernels_under_a_condition_are_told_apart():
    source = "#ifdef A\n#if B\n#endif\n__global__ void a() {}\n#endif\n__global__ void b() {}"
    assert kernel_names(without_conditionals(source)) == ["b"]
