"""No path of the user's machine survives in a packed file."""

import subprocess
import sys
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
        "N = open('MINE/x.txt').read()  # write the sum",
    ],
)
def test_an_absolute_path_of_the_users_own_is_refused_at_its_line(line):
    done = packed(line)
    assert done.output is None
    assert {(f.code, f.effect, f.line) for f in done.result.findings} == {("local-file", "fail", 3)}


def test_a_file_in_the_home_folder_is_refused(home):
    write(home / "data/w.txt", "4")
    assert packed("W = (Path.home() / 'data' / 'w.txt').read_text()").output is None


def test_a_helper_that_names_itself_by_its_file_is_refused():
    write("kernels/helper.py", "from pathlib import Path\nNAME = Path(__file__).stem\n")
    (found,) = packed("import helper").result.findings
    assert (found.file, found.line, "`__name__`" in found.message) == ("kernels/helper.py", 2, True)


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
        "A, B = f'{base}/var/log', base + '/var/log'",
        "os.environ.setdefault('XDG_CACHE_HOME', os.path.expanduser('~/.cache'))",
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


@pytest.mark.parametrize(
    "line",
    [
        "with suppress(OSError): N = json.load(open('n.txt'))",
        "N = len(list(Path(__file__).parent.glob('*.txt')))",
        "N = os.path.exists('n.txt')",
    ],
)
def test_a_use_of_a_local_file_that_cannot_be_inlined_is_refused(line):
    write("kernels/n.txt", "1")
    assert [(f.code, f.effect, f.line) for f in packed(line).result.findings] == [
        ("local-file", "fail", 3)
    ]


@pytest.mark.parametrize(
    "line",
    [
        "N = Path('n.txt').read_text() if Path('n.txt').exists() else 'default'",
        "from lib.reader import N",
        "sys.path = [str(Path(__file__).parent / 'lib')] + sys.path; from reader import N",
        "from utils import N",
    ],
)
def test_a_packed_file_finds_what_python_would(line):
    write("kernels/n.txt", "1")
    write("kernels/lib/n.txt", "2")
    write("kernels/lib/reader.py", "N = open('n.txt').read()")
    write("kernels/utils.py", "N = '1'\ndef set_seed(seed): pass\n")
    text = packed(f"import sys; from pathlib import Path; {line}").output.read_text()
    program = write("elsewhere/submission.py", f"{text}\nprint(N)")
    assert subprocess.check_output([sys.executable, program.name], cwd=program.parent) == b"1\n"
