"""Helper modules beside a submission are packed with it."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from popcorn_kit.pack import pack
from tests.support.kit import HEADER, HISTOGRAM, codes, pk_json, write

HELPER = "SCALE = 3\n\n\ndef times(x):\n    return SCALE * x  # a comment\n"
CALL = "\ndef custom_kernel(data):\n    return {}\n"
LAYOUTS = {
    "from": {"k.py": "from helper import times" + CALL.format("times(data)")},
    "as": {"k.py": "from helper import times as f, SCALE" + CALL.format("f(data) + SCALE")},
    "star": {"k.py": "from helper import *" + CALL.format("times(data)")},
    "module": {"k.py": "import os, helper as h; x = 1" + CALL.format("h.times(len(os.sep))")},
    "lazy": {"k.py": "def custom_kernel(x):\n    from helper import times\n    return times(x)"},
    "f-string": {"k.py": "import helper" + CALL.format('f"""a\n{helper.SCALE:>4}{{}}"""')},
    "hidden": {"k.py": "import helper" + CALL.format("[helper.times(times) for times in (1, 2)]")},
    "variable": {
        "k.py": "import helper\ndef custom_kernel(x):\n    SCALE = helper.SCALE\n    return SCALE"
    },
    "parameter": {"k.py": "import helper\ndef custom_kernel(helper):\n    return helper.real"},
    "set": {"k.py": "import helper\nhelper.SCALE = 5" + CALL.format("helper.times(data)")},
    "guarded": {
        "k.py": "try:\n    from helper import times\nexcept ImportError:\n    times = None"
        + CALL.format("times(data)")
    },
    "entry": {
        "k.py": "import fast\ncustom_kernel = fast.custom_kernel",
        "fast.py": "from helper import times" + CALL.format("times(data)"),
    },
    "package": {
        "k.py": "import ops.double\nfrom ops import half"
        + CALL.format("ops.double.twice(ops.half(half(data)))"),
        "ops/__init__.py": "from .half import half\nfrom . import double",
        "ops/half.py": "def half(x):\n    return x / 2",
        "ops/double.py": "from helper import times\ndef twice(x):\n    return times(2 * x)",
    },
    "no __init__": {
        "k.py": "from ops.sub import text" + CALL.format("text.SOURCE"),
        "ops/sub/text.py": "import pathlib\n"
        "SOURCE = pathlib.Path(__file__).with_suffix('.cu').read_text()",
        "ops/sub/text.cu": "int a;",
    },
    "sys.path": {
        "k.py": "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'lib'))\n"
        "from far import FAR" + CALL.format("FAR"),
        "lib/far.py": "FAR = 9",
    },
    "cycle": {
        "k.py": "from even import even" + CALL.format("even(data)"),
        "even.py": "import odd\ndef even(n):\n    return n == 0 or odd.is_odd(n - 1)",
        "odd.py": "def is_odd(n):\n    from even import even\n    return n > 0 and even(n - 1)",
    },
    "shared names": {
        "k.py": '"""Mine."""\nimport math\nN = 2\nfor i in [1]: pass\nimport other'
        + CALL.format("other.root(N)"),
        "other.py": "from __future__ import annotations\nimport math\nN = 2\nfor i in [2]: pass\n"
        "def root(x: Unknown):\n    return math.sqrt(x)\n"
        "if __name__ == '__main__':\n    import pandas\n    print('stream')",
    },
    "own utils.py": {
        "k.py": "from utils import mine" + CALL.format("mine"),
        "utils.py": "mine = 7",
    },
    "a flag under try": {
        "k.py": "import a, b" + CALL.format("a.FAST, b.FAST"),
        "a.py": "try:\n    import math\n    FAST = True\nexcept ImportError:\n    FAST = False",
        "b.py": "try:\n    import absent\n    FAST = True\nexcept ImportError:\n    FAST = False",
    },
    "class attribute": {
        "k.py": "import helper\nclass C:\n    SCALE = 9\n    U = helper.SCALE" + CALL.format("C.U")
    },
    "not imported": {
        "k.py": "import sys\nif sys.maxsize < 5:\n    import a" + CALL.format(0),
        "a.py": "raise RuntimeError('B200 only')",
    },
    "a guarded helper needs a package": {
        "k.py": "try:\n    from fast import N\nexcept ImportError:\n    N = 0" + CALL.format("N"),
        "fast.py": "import flash_attn\nN = 1",
    },
    "importlib": {
        "k.py": "from importlib import import_module"
        + CALL.format("import_module('helper').SCALE, import_module(f'size_{data}').N"),
        "size_4.py": "N = 4",
    },
    "imports the main file": {
        "k.py": "N = [5]\nimport other" + CALL.format("other.get() is N"),
        "other.py": "import k\ndef get():\n    return k.N",
    },
    "hides a standard module": {
        "k.py": "import profile" + CALL.format("profile.TILE"),
        "profile.py": "TILE = 8",
    },
    "dataclass and pickle": {
        "k.py": "import pickle, tiles\ndef f(x: int): pass"
        + CALL.format("pickle.loads(pickle.dumps(tiles.Tile())), f.__annotations__, tiles.__doc__"),
        "tiles.py": '"""Tiles."""\nfrom __future__ import annotations\nimport dataclasses, typing\n'
        "@dataclasses.dataclass\nclass Tile:\n    n: int = 1\n    all: typing.ClassVar[int] = 2",
    },
    "its source is read": {
        "k.py": "from kernels import add" + CALL.format("add"),
        "kernels.py": "import ast, inspect, textwrap\ndef jit(f):\n"
        "    return ast.dump(ast.parse(textwrap.dedent(inspect.getsource(f))))\n"
        "@jit\ndef add(x):\n    return asm('''\nadd.f32\n''', x)",
    },
    "one line": {
        "k.py": '"""Mine."""; import other' + CALL.format("other.N"),
        "other.py": '"""Other."""; N: int = 1\nif N:\n\tN += 1',
    },
}


def lay_out(files):
    for name, text in {"helper.py": HELPER, **files}.items():
        write(name, text + "\n", HEADER if name == "k.py" else "")


def answer(folder, module):
    program = f"import {module}; print({module}.custom_kernel(4))"
    return subprocess.check_output([sys.executable, "-SBc", program], cwd=folder, text=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_packed_file_alone_does_what_the_files_did(layout):
    lay_out(LAYOUTS[layout])
    Path("alone").mkdir()
    packed = pack("k.py", "alone/submission.py", check=False)
    assert packed.result.findings == ()
    assert answer("alone", "submission") == answer(".", "k")


def test_a_helper_keeps_its_text_and_is_named():
    lay_out(LAYOUTS["from"])
    text = pack("k.py", check=False).output.read_text()
    assert '@_PackedModule("helper")' in text
    assert textwrap.indent(HELPER, "    ") in text


def test_a_packed_file_beside_its_helpers_is_packed_as_it_is():
    lay_out(LAYOUTS["package"])
    once = pack("k.py", check=False).output
    assert pack(once, check=False).output.read_text() == once.read_text()


@pytest.mark.parametrize(
    ("main", "other", "words", "place"),
    [
        ("import other", "x = 1\nnames = locals()", "globals()", "other.py:2"),
        ("from .other import x", "x = 1", "Drop the dot", "k.py:3"),
        ("import other", "@jit\ndef f():\n    f'''{f}\n'''", "Indent", "other.py:3"),
        ("import other", "import torch\ntorch.cuda.synchronize = print", "hacked", "other.py:2"),
        ("import other", "\nx = (", "Not valid Python", "other.py:1"),
        ("import other", "x = 1\nimport jax", "no package `jax`", "other.py:2"),
        ("import other", "x = 1  # a stream", "the letters", "other.py:1"),
        ("import runpy\nrunpy.run_path('other.py')", "", "import statement", "k.py:4"),
    ],
)
def test_what_cannot_be_one_file_is_refused_at_its_line(main, other, words, place):
    lay_out({"k.py": f"{main}\n{HISTOGRAM}", "other.py": other})
    packed = pack("k.py", check=False)
    (found,) = packed.result.findings
    assert (packed.output, f"{found.file}:{found.line}") == (None, place)
    assert words in found.message


def test_neighbours_named_like_the_servers_modules_are_left_alone():
    lay_out({"k.py": f"import triton, task\n{HISTOGRAM}", "triton.py": "1 / 0"})
    write("task.py", "input_t = output_t = tuple\ndef generate_input(): ...\nTestSpec = dict")
    assert "_PackedModule" not in pack("k.py", check=False).output.read_text()


def test_an_error_in_a_helper_points_at_the_helper(host):
    lay_out({"k.py": "from helper import times" + CALL.format("times(None)")})
    _, result = pk_json("check", "k.py")
    (found,) = result["findings"]
    assert (codes(result), found["file"], found["line"]) == (["exception"], "helper.py", 5)
    assert 'File "k.py", line 5' in found["detail"]
