"""Generated layouts of modules do the same once packed as they do under Python."""

import json
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from popcorn_kit.source.submission.bundle import bundle
from popcorn_kit.source.submission.merge import Choice, merged
from tests.support.kit import write

LAYOUTS = 60
MODULES = {"a": "a.py", "b": "b.py", "utils": "utils.py", "ops": "ops/__init__.py"}
MODULES |= {"ops.c": "ops/c.py", "ops.d": "ops/d.py", "plain.e": "plain/e.py"}
NAMES = "X", "Y", "len", "_hidden", "a", "c"
# In each, N and M are names, MODULE is a module, and VALUE is a number that no other line has.
STATEMENTS = (
    "{N} = {VALUE}",
    "{N}: int = {VALUE}",
    "{N} = {M}",
    "del {N}",
    "note({N})",
    "note((__name__ in ('k', 'submission', 'utils', 'own_utils') or __package__, {VALUE}))",
    "for {N} in [{VALUE}]: pass",
    "[({N} := item) for item in [{VALUE}]]",
    "match {VALUE}:\n    case {N}: pass",
    "def {N}(): return {M}",
    "def {N}():\n    global {M}\n    {M} = {VALUE}\n{N}()",
    "def {N}():\n    from {MODULE} import {M}\n    return {M}",
    "def {N}(x: {M} = {VALUE}): return x",
    "class {N}:\n    {M} = {VALUE}\n    import {MODULE} as module\n    note(module.{M})",
    "{N} = '''{VALUE}\n  text\n'''",
    "{N} = f'''{{{VALUE}}}\n\ttext'''",
    "__all__ = ['{N}', '{M}']",
    "import {MODULE}",
    "import {MODULE}; note({MODULE}.{N})",
    "import {MODULE}; {MODULE}.{N} = {VALUE}",
    "import {MODULE} as {N}",
    "from {MODULE} import {N}",
    "from {MODULE} import {N} as {M}",
    "from {MODULE} import *",
    "from . import {N}",
    "from .d import *",
    "import absent",
    "note(globals().get('{N}'))",
)
WRAPPERS = "try:\n{}\nexcept Exception as error:\n    note(error)", "if {CONDITION}:\n{}"
# Each layout runs in a fork, which prints every value that its modules note.
RUNNER = """
import builtins, importlib, json, os, sys, types

def note(value, depth=0):
    if isinstance(value, types.FunctionType) and depth < 3:
        notes.append([value.__name__, [type(a).__name__ for a in value.__annotations__.values()]])
        try:
            note(value(), depth + 1)
        except Exception as error:
            note(error)
    elif isinstance(value, types.ModuleType):
        notes.append(sorted(name for name in vars(value) if name in NAMES))
    else:
        notes.append(value if isinstance(value, int | str | tuple) else type(value).__name__)

for folder in sys.argv[1:]:
    if os.fork() == 0:
        notes, builtins.note = [], note
        sys.path.insert(0, folder)
        main = "k" if os.path.exists(folder + "/k.py") else "submission"
        if main == "submission":
            sys.modules["utils"] = types.ModuleType("the problem's utils")
        try:
            importlib.import_module(main).custom_kernel(None)
        except Exception as error:
            note(error)
        print(json.dumps(notes), flush=True)
        os._exit(0)
    os.wait()
""".replace("NAMES", repr(NAMES))


def statement(rng):
    fields = {"N": rng.choice(NAMES), "M": rng.choice(NAMES), "VALUE": rng.randrange(10**6)}
    text = rng.choice(STATEMENTS).format(**fields, MODULE=rng.choice(list(MODULES)))
    for wrapper, chance in zip(WRAPPERS, (0.95, 0.2), strict=True):
        if rng.random() < chance:
            inner = re.sub(r"(?m)^(?!  text|\ttext|'''$)", "    ", text)  # but not inside strings
            text = wrapper.format(inner, CONDITION=rng.choice(["True", "False"]))
    return text


def module(rng):
    future = ["from __future__ import annotations"] * (rng.random() < 0.3)
    bound = [f"{name} = {rng.randrange(10**6)}" for name in rng.sample(NAMES, 2)]
    return "\n".join([*future, *bound, *(statement(rng) for _ in range(rng.randrange(1, 9))), ""])


def lay_out(seed):
    """Write the sources, and the packed file. Return the folder of each."""
    rng = random.Random(seed)
    for file in MODULES.values():
        write(f"{seed}/{file}", module(rng))
    reads = (f"try:\n    note({name})\nexcept NameError:\n    pass\n" for name in NAMES)
    imports = (
        f"try:\n    import {name} as last\n    note(last)\nexcept Exception:\n    pass\n"
        for name in rng.sample(list(MODULES), 3)
    )
    body = textwrap.indent("".join([*imports, *reads]), "    ")
    source = f"{module(rng)}def custom_kernel(data):\n{body}"
    packed = bundle(source, write(f"{seed}/k.py", source), {"utils.py": write("staged", "")})
    write(f"{seed}-packed/submission.py", packed.text)
    return str(seed), f"{seed}-packed"


def notes_of(folders):
    output = subprocess.check_output([sys.executable, "-SBc", RUNNER, *folders], text=True)
    return list(map(json.loads, output.splitlines()))


def test_generated_layouts_do_the_same_once_packed():
    sources, packed = zip(*map(lay_out, range(LAYOUTS)), strict=True)
    expected = notes_of(sources)
    assert sum(map(len, expected)) > 10 * LAYOUTS
    assert dict(enumerate(notes_of(packed))) == dict(enumerate(expected))


def test_merged_variants_each_have_their_own_helpers():
    source = "from tiles import *\ndef custom_kernel(data):\n    import tiles\n"
    source += "    return TILE, tiles.TILE\n"
    texts = [
        bundle(source, Path("k.py"), {}, {write("tiles.py", ""): f"TILE = {tile}"}).text
        for tile in (1, 2)
    ]
    write("alone/both.py", merged(texts[0], [Choice("two", texts[1], [{"data": "2"}])], ["data"]))
    program = "from both import custom_kernel as f; print(f(2), f(5))"
    printed = subprocess.check_output([sys.executable, "-SBc", program], cwd="alone", text=True)
    assert printed == "(2, 2) (1, 1)\n"
