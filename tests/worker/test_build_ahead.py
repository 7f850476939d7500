"""Building ahead and reusing moved kernels change when things are compiled, not what runs."""

import linecache
import runpy
from pathlib import Path

import pytest

from popcorn_kit.worker.compile import triton_keys
from popcorn_kit.worker.compile.triton_needs import Need, NeedsList, edited_alike
from tests.support.kit import HAS, HEADER, finding, pk, pk_json, write

CASE = "--device", "cpu", "--no-bench", "--case", "size=5120"
# It holds up the first extension until the other two are being compiled.
COMPILER = """#!/bin/sh
case "$*" in
  *EXTENSION_NAME=first*" -c "*)
    for _ in $(seq 600); do [ -e {0}/second -a -e {0}/lazy ] && break; sleep 0.05; done
    ls {0} > {0}/first;;
  *EXTENSION_NAME=second*" -c "*) echo >> {0}/second;;
  *EXTENSION_NAME=lazy*" -c "*) echo >> {0}/lazy;;
esac
exec c++ "$@"
"""
EXTENSIONS = """
import ctypes, functools
from torch.utils.cpp_extension import load_inline

CODE = 'extern "C" int value() {{ return {}; }}'
PLAIN = dict(no_implicit_headers=True, is_python_module=False)

@functools.cache
def lazy():
    return ctypes.CDLL(load_inline("lazy", CODE.format(3), **PLAIN))

print(ctypes.CDLL(load_inline("first", CODE.format(1), **PLAIN)).value())
print(ctypes.CDLL(load_inline("second", CODE.format(2), **PLAIN)).value())
open(NOTES, "a").write("imported")

def custom_kernel(data):
    assert lazy().value() == 3
    return data[0].bincount(minlength=256)
"""


def test_extensions_are_compiled_side_by_side_and_once(monkeypatch, empty_cache):
    (started := Path("../started").resolve()).mkdir()
    (compiler := write("../my-g++", COMPILER.format(started)).resolve()).chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    source = EXTENSIONS.replace("NOTES", repr(str(notes := Path("notes").absolute())))
    _, result = pk_json("check", write("k.py", source, HEADER), *CASE)
    assert (result["cases_run"], result["output"].split()) == (1, ["1", "2"])
    assert {"lazy", "second"} <= set((started / "first").read_text().split())
    assert [(started / name).read_text() for name in ("second", "lazy")] == ["\n", "\n"]
    assert notes.read_text() == "imported"  # the second import has no side effects


KERNELS = """
import os, time, torch, triton, triton.language as tl

@triton.jit
def read(x, at):
    return tl.load(x + at)
# between
@triton.jit
def overrun(x):
    tl.store(x, read(x, 1 << 20))

@triton.jit
def fill(x, VALUE: tl.constexpr):
    tl.store(x, VALUE + 0)

def twin(dtype):
    @triton.jit
    def store(x):
        tl.store(x, tl.full((), 1, dtype))
    return store

def custom_kernel(data):
    x, out = data
    # Triton's own key does not tell them apart, so the server gives the second the first's code.
    assert len({twin(each).warmup(x, grid=(1,)).hash for each in (tl.int8, tl.int16)}) == 1
    first = fill.warmup(out, 1, grid=(1,))
    # wait
    second = fill.warmup(out, 2, grid=(1,))
    print(overrun.warmup(x, grid=(1,)).hash)
    overrun[(1,)](x)
"""
UNTIL_BUILT = """for _ in range(600):
        if len(glob.glob(os.environ["TRITON_CACHE_DIR"] + "/*/__grp__fill.json")) == 4: break
        time.sleep(0.05)
    else: raise TimeoutError"""


@pytest.mark.skipif(not HAS["triton"], reason="needs triton")
def test_an_edited_kernel_is_compiled_ahead_and_a_moved_one_not_at_all(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache := Path("triton").absolute()))
    monkeypatch.setattr("popcorn_kit.engine.plans.check.diagnose", lambda *_: iter(()))
    edited = "import glob\n" + KERNELS.replace("# between", "\n\n").replace("+ 0", "+ 5")
    edited = edited.replace("jit\ndef read", "jit(\n)\ndef read")
    hashes = set()
    for text in (KERNELS, edited.replace("# wait", UNTIL_BUILT)):
        _, result = pk_json("check", file := write("k.py", text, HEADER), *CASE)
        line = finding(result, "read-overrun")["line"]
        assert file.read_text().split("\n")[line - 1] == "    return tl.load(x + at)"
        hashes.add(result["output"].split()[0])
    assert (len(hashes), len(list(cache.glob("*/overrun.cubin")))) == (1, 1)
    pk("asm", file, "--ptx", "--case", "size=5120")  # SASS has the lines of the binary
    assert len(list(cache.glob("*/overrun.cubin"))) == 2


VALUES = """
import collections, types, triton, triton.language as tl
from triton.compiler import ASTSource

DTYPE, DEFAULT, HIDDEN, OPERATOR = tl.float32, 1, tl.constexpr(1), tl.maximum
Pair = collections.namedtuple("Pair", "a b")
module = types.ModuleType("module")
module.size, module.unused = 1, 1
UNUSED = 1

class Settings:
    size = 1
    @staticmethod
    def width(): return 1
    def __len__(self): return 3

@triton.jit
def helper(x, scale: tl.constexpr = DEFAULT): return helper(x * scale)

@triton.jit
def passed(x): return x + 1

def make(enclosed):
    @triton.jit
    def kernel(x, S: tl.constexpr, F: tl.constexpr):
        HIDDEN = HIDDEN * module.size
        tl.store(x, OPERATOR(helper(x).to(DTYPE).to(enclosed), Pair(S.size, F[0](S.width())).a))
    return kernel

source = ASTSource(make(tl.int8), {"x": "*fp32"}, {"S": Settings, "F": (passed,)})
"""
EDITS = [
    *[("float32", "bfloat16"), (", 1, tl", ", 2, tl"), ("constexpr(1)", "constexpr(2)")],
    *[("maximum", "minimum"), ("a b", "b a"), ("unused = 1, 1", "unused = 2, 1")],
    *[("size = 1", "size = 2"), ("return 1", "return 2"), ("x + 1", "x + 2"), ("int8", "int16")],
    ("return 3", "return 4"),
]


@pytest.mark.skipif(not HAS["triton"], reason="needs triton")
def test_a_kernels_key_has_every_value_that_it_uses_and_no_other(monkeypatch):
    from triton.compiler import ASTSource

    monkeypatch.setattr(ASTSource, "hash", ASTSource.hash)
    triton_keys.install(file := Path("k.py").absolute())

    def key(old="", new=""):
        file.write_text(VALUES.replace(old, new))
        linecache.clearcache()
        return runpy.run_path(str(file))["source"].hash()

    assert [edit for edit in EDITS if key(*edit) == key()] == []
    assert key("1, 1\nUNUSED = 1", "1, 2\nUNUSED = 2") == key()


def need(width, block, function="f"):
    return Need(
        function, dict, {}, {}, ("WIDTH", "BLOCK"), {(0,): width, (1,): block, "num_warps": 4}
    )


def test_a_changed_block_size_is_guessed_for_other_shapes_and_after_two_kernels_for_all():
    earlier = [need(1, 64), need(2, 64), need(3, 32), need(1, 64, "g"), need(5, 64, "h")]
    assert edited_alike(earlier, [need(2, 128)]) == [need(1, 128), need(2, 128), need(3, 32)]
    assert need(5, 128, "h") in edited_alike(earlier, [need(2, 128), need(1, 128, "g")])
    assert edited_alike(earlier, [need(2, 128), need(1, 256, "g")]) == [need(1, 256, "g")]


def test_a_run_that_ends_early_forgets_nothing_and_a_whole_one_replaces_the_list(empty_cache):
    def run(text, *needs):
        listed = NeedsList(["k.py"], text)
        for each in needs:
            listed.add(each)
        listed.save()
        return NeedsList(["copy.py", "k.py"], text).earlier([])

    old, new = [need(1, 64), need(2, 64)], [need(1, 128), need(2, 128)]
    assert run("a", *old) == run("b", old[0]) == old
    assert run("c", *new) == new
    assert [len(run(text, new[0])) for text in "defg"] == [2, 2, 2, 1]
