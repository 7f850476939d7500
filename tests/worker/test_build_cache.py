"""The cache gives an object back only while everything that went into it is unchanged."""

import os
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import ObjectStore
from popcorn_kit.worker.compile.units import CommandError, listed_inputs
from tests.support.building import compiler, new_unit, value_of
from tests.support.kit import HEADER, HISTOGRAM, codes, finding, pk, pk_json, write
from tests.support.problems import small_problem

SOURCE = '#include <value.h>\nextern "C" int value() { return VALUE + EXTRA; }\n'


def build(source=SOURCE, flags=("-DEXTRA=0",), program="c++"):
    """Whether it was cached, and what the code returns."""
    folders = [f"-I{Path(name).absolute()}" for name in ("first", "my headers")]
    unit = new_unit("main.cpp", source, *flags, *folders, program=program)
    (step,), _ = compiler(unit).build([unit])
    return step.cached, value_of(unit)


def header(value, name="my headers/value.h"):
    path = write(name, f"#define VALUE {value}\n")
    time.sleep(0.03)  # one saved within a clock tick of a build is not trusted
    return path


def script(body):
    path = write("bin/my-g++", f'{body}\nexec c++ "$@"\n', "#!/bin/sh\n").absolute()
    path.chmod(0o755)
    return str(path)


def test_source_flags_and_headers_are_all_in_the_key():
    path = header(1)
    assert [build(), build()] == [(False, 1), (True, 1)]
    assert build(SOURCE.replace("+ EXTRA", "+ 5")) == (False, 6)
    assert build(flags=["-DEXTRA=7"]) == (False, 8)
    assert build() == (True, 1)
    before = path.stat()
    os.utime(header(2), ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` leaves it
    assert build() == (False, 2)
    header(3, "first/value.h")  # hides the other
    assert build() == (False, 3)


def test_a_hiding_header_in_a_subfolder_and_a_file_of_flags_count_too():
    source = SOURCE.replace("value.h", "sub/value.h")
    header(1, "my headers/sub/value.h")
    write("first/sub/other.h", "")
    flags = [f"@{write('../flags.txt', '-DEXTRA=0').resolve()}"]
    assert [build(source, flags), build(source, flags)] == [(False, 1), (True, 1)]
    header(2, "first/sub/value.h")
    assert build(source, flags) == (False, 2)
    write("../flags.txt", "-DEXTRA=1")
    assert build(source, flags) == (False, 3)


def test_the_toolchain_is_in_the_key(monkeypatch):
    header(1)
    assert [build(), build(program=script(""))] == [(False, 1), (False, 1)]
    monkeypatch.setenv("CPATH", "elsewhere")
    assert build() == (False, 1)


def test_a_header_saved_during_the_build_is_not_taken_for_the_compiled_one():
    path = header(1).absolute()
    saving = f'case "$*" in *main.cpp*) c++ "$@"; echo "#define VALUE 2" > "{path}"; exit;; esac'
    program = script(saving)
    assert [build(program=program), build(program=program)] == [(False, 1), (False, 2)]


def test_nor_is_one_that_the_file_rewrites_in_its_run_folder_during_a_build_ahead():
    path = header(1, "run/value.h").absolute()
    saving = f'case "$*" in *main.cpp*) c++ "$@"; echo "#define VALUE 2" > "{path}"; exit;; esac'
    program, values = script(saving), []
    for _ in range(2):
        unit = new_unit("main.cpp", SOURCE, "-DEXTRA=0", f"-I{path.parent}", program=program)
        compiler(unit, run_folder=path.parent).build([unit])
        values.append(value_of(unit))
    assert values == [1, 2]


@pytest.mark.parametrize("define", ["-D", "-D ", "-Wp,-D"])
def test_a_run_folder_in_a_macro_is_part_of_the_code(define):
    source = 'extern "C" int value() { return FOLDER[sizeof FOLDER - 2]; }'
    for name in "ab":
        flags = f'{define}FOLDER="/runs/{name}"'.split()
        unit = new_unit("main.cpp", source, *flags)
        compiler(unit, run_folder=Path("/runs", name)).build([unit])
        assert value_of(unit) == ord(name)


def test_concurrent_builds_compile_once(workspace):
    header(1)
    program = script(f'case "$*" in *main.cpp*) echo x >> "{workspace}/calls"; sleep 0.3;; esac')
    with ThreadPoolExecutor(4) as pool:
        values = [value for _, value in pool.map(lambda _: build(program=program), range(4))]
    assert (values, Path("calls").read_text()) == ([1] * 4, "x\n")


def test_a_failed_build_is_tried_again():
    with pytest.raises(CommandError, match=r"value\.h"):
        build()
    header(4)
    assert build() == (False, 4)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[100:]])
def test_a_damaged_entry_is_built_again(damage):
    header(1)
    build()
    (entry,) = Path("objects").glob("*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [build(), build()] == [(False, 1), (True, 1)]


def test_the_store_drops_what_was_used_longest_ago_and_only_its_own_files():
    folder = Path("objects")
    store, keys = ObjectStore(folder, 3500), [hash_of(n) for n in range(5)]
    stranger = write(folder / "notes.txt", "x" * 9000)
    draft = write(folder / f".{hash_of('killed')}.entry.77", "half")
    os.utime(draft, (0, 0))
    for age, key in enumerate(keys):
        store.put(key, None, os.urandom(1000))
        os.utime(folder / f"{key}.entry", (age + 1, age + 1))
        assert store.get(keys[0])
    assert [bool(store.get(key)) for key in keys] == [True, False, False, True, True]
    assert (stranger.exists(), draft.exists()) == (True, False)


def test_a_store_that_cannot_be_written_only_misses():
    store, key = ObjectStore(write("a file", "") / "objects", 3500), hash_of(1)
    with store.lock(key):
        store.put(key, None, b"content")
    assert (store.get(key), store.is_locked(key)) == (None, False)


@given(st.lists(st.text("ab /#$.é", min_size=1).filter(lambda n: n[0] != "/"), unique=True))
def test_any_file_name_survives_a_make_rule(names):
    escaped = [n.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for n in names]
    listing = write("x.d", "x.o: " + " \\\n ".join(escaped) + "\n")
    assert listed_inputs([listing], Path("/b")) == tuple(Path("/b", name) for name in names)


BUILDS = """
import ctypes
from torch.utils.cpp_extension import load_inline

library = load_inline(
    "k",
    'extern "C" int value() { return VALUE; }',
    extra_cflags=["-DVALUE=$$(echo 41)"],
    no_implicit_headers=True,
    is_python_module=False,
)
print("value", ctypes.CDLL(library).value())
"""


def test_a_copy_of_a_file_shares_its_objects_and_exact_does_not(empty_cache):
    flags = "--problem", small_problem(), "--no-bench"
    results = [
        pk_json("check", write(name, BUILDS + HISTOGRAM, HEADER), *flags, *more)[1]
        for name, more in (("a.py", []), ("other/b.py", []), ("a.py", ["--exact"]))
    ]
    assert {(each["verdict"], each["output"]) for each in results} == {("pass", "value 41\n")}
    assert [[step["cached"] for step in each["builds"]] for each in results] == [
        [False],
        [True],
        [],
    ]
    assert [each["cold_import_s"] is not None for each in results] == [False, False, True]


@pytest.mark.parametrize("cuda", [None, pytest.param("int unused;", marks=pytest.mark.nvcc)])
@pytest.mark.parametrize("needs_torch", [False, True])
def test_torchs_libraries_are_linked_only_where_they_are_needed(needs_torch, cuda):
    value = "at::get_num_threads() > 0" if needs_torch else "1"
    flags = ["-Wl,--no-as-needed", *["-ltorch_cpu"] * (not cuda)]
    source = f"""
        import ctypes
        from torch.utils.cpp_extension import load_inline

        code = "namespace at {{ int get_num_threads(); }}"
        code += 'extern "C" int value() {{ return {value}; }}'
        library = load_inline(
            "k", code, {cuda!r}, extra_ldflags={flags},
            is_python_module=False, no_implicit_headers=True,
        )
        print(ctypes.CDLL(library).value(), b"libtorch_cpu" in open(library, "rb").read())
    """
    file = write("k.py", textwrap.dedent(source) + HISTOGRAM, HEADER)
    assert pk_json("diff", file, "--case", "size=5120")[1]["output"].split() == [
        "1",
        str(needs_torch),
    ]


def test_a_library_that_does_not_exist_fails_though_its_name_is_like_torchs():
    source = BUILDS.replace("extra_cflags=", 'extra_ldflags=["-ltorch_gone"], extra_cflags=')
    _, result = pk_json("diff", write("k.py", source + HISTOGRAM, HEADER), "--case", "size=5120")
    assert result["verdict"] == "fail"
    assert "torch_gone" in str(result["findings"])


@pytest.mark.finds("slow-build")
def test_pack_builds_cold_and_warns_near_the_servers_limit():
    path, problem = write("k.py", BUILDS + HISTOGRAM, HEADER), small_problem(test_timeout=0.01)
    assert codes(pk_json("check", path, "--problem", problem, "--no-bench")[1]) == []
    status, result = pk_json("pack", path, "--problem", problem)
    assert (status, result["builds"]) == (0, [])
    assert "stops that at 0.01 s" in finding(result, "slow-build")["message"]
    assert "--exact" in finding(result, "slow-build")["replay"]


def test_a_bad_size_limit_is_refused(monkeypatch):
    monkeypatch.setenv("POPCORN_KIT_CACHE_MB", "2GB")
    done = pk("check", write("k.py", HISTOGRAM, HEADER))
    assert (done.returncode, "POPCORN_KIT_CACHE_MB" in done.stderr) == (2, True)
