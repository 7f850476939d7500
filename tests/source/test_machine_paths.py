"""No path of the user's machine survives in a packed file."""

from pathlib import Path

import pytest

from popcorn_kit.pack import pack
from tests.support.kit import HEADER, HISTOGRAM, write


def packed(line):
    write("mine/x.txt", "4")
    write("mine/tile.cuh", "int tile;\n")
    text = f"{line}\n{HISTOGRAM}".replace("MINE", str(Path("mine").absolute()))
    return pack(write("kernels/k.py", text, HEADER), check=False)


@pytest.mark.parametrize(
    "line",
    [
        "N = open('MINE/x.txt').read()",
        "N = (Path('MINE') / 'x.txt').read_bytes()",
        "build(extra_include_paths=['MINE'])",
        "build(extra_cuda_cflags=['-IMINE'])",
        "build(extra_cuda_cflags=['-I', 'MINE'])",
        "build('int a;\\n#include \"MINE/tile.cuh\"\\n')",
        "import sys; sys.path.append('MINE')",
    ],
)
def test_an_absolute_path_of_the_users_own_is_refused_at_its_line(line):
    done = packed(line)
    assert done.output is None
    assert {(f.code, f.effect, f.line) for f in done.result.findings} == {("local-file", "fail", 3)}


def test_a_path_in_an_inlined_file_is_refused_there():
    write("kernels/k.cu", f'int a;\n#include "{Path("mine/tile.cuh").absolute()}"\n')
    (found,) = packed("SOURCE = open('k.cu').read()").result.findings
    assert (found.code, found.file, found.line) == ("local-file", "kernels/k.cu", 2)


@pytest.mark.parametrize(
    "line",
    [
        "build(extra_include_paths=['/usr/include', '/opt/cutlass/include', '/no/such/folder'])",
        "INFO = open('/proc/cpuinfo').read(), '/tmp', '/', 'a / b'",
        "build(build_directory='MINE')",
        "build('int a;\\n// as in MINE/tile.cuh\\n')",
        "if __name__ == '__main__': open('MINE/x.txt')",
    ],
)
def test_the_servers_paths_and_what_the_file_makes_itself_are_left_alone(line):
    assert packed(line).result.findings == ()


@pytest.mark.parametrize("flag", ["f'-I{HERE}/mine'", "'-I', str(HERE / 'mine')"])
def test_headers_in_a_relative_include_folder_are_inlined(flag):
    build = f"build('#include <tile.cuh>', extra_cuda_cflags=[{flag}])"
    assert "int tile;" in packed(f"HERE = Path(__file__).parents[1]\n{build}").output.read_text()
