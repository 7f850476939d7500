"""Whatever happens, no process or lock is left and the next run works."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from popcorn_kit.base.device_queue import Ticket, queue_folder
from popcorn_kit.check import check
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.progress import LongWait
from popcorn_kit.options import Options
from popcorn_kit.targets.local.launch import FORK_SERVER
from tests.support.fake_host import returning
from tests.support.kit import (
    FAKE_PK,
    HEADER,
    HISTOGRAM,
    ROOT,
    codes,
    is_alive,
    pk,
    pk_json,
    start,
    wait_for,
    write,
)
from tests.support.problems import small_problem

WRONG = ROOT / "tests/data/kernels/wrong"
BUILDS = """
from torch.utils.cpp_extension import load_inline

load_inline("slow", "int x;", no_implicit_headers=True, is_python_module=False)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_kit_during_a_build_leaves_nothing_behind(stop, tmp_path):
    started = tmp_path / "compiler.pid"
    script = f'case "$*" in *main.cpp*) echo $$ > {started}; exec sleep 600;; esac\nexec c++ "$@"\n'
    compiler = write(tmp_path / "slow-g++", script, "#!/bin/sh\n")
    compiler.chmod(0o755)
    arguments = "check", write("k.py", BUILDS + HISTOGRAM, HEADER), "--problem", small_problem()
    kit = start(*arguments, "--json", env={**os.environ, "CXX": str(compiler)})
    wait_for(lambda: started.exists() and started.read_text())
    kit.send_signal(stop)
    output, _ = kit.communicate(timeout=60)
    if stop == signal.SIGINT:
        (result,) = json.loads(output)["results"]
        assert (kit.returncode, codes(result)) == (130, ["interrupted"])
        assert (result["verdict"], result["official"]) == ("not-run", "not-run")
        assert "build" in result["findings"][0]["message"]
    wait_for(lambda: not is_alive(int(started.read_text())))
    assert pk(*arguments, "--no-bench").returncode == 0
    assert not list(tmp_path.glob("cache/runs/*/stage"))


@pytest.mark.parametrize("command", [["compare", "k.py"], ["profile"]])
def test_ctrl_c_still_gives_one_json_object(command, tmp_path):
    source = f"import time\nopen({str(tmp_path / 'started')!r}, 'w')\ntime.sleep(600)\n"
    kit = start(*command, write("k.py", source + returning(), HEADER), "--json", program=FAKE_PK)
    wait_for((tmp_path / "started").exists)
    kit.send_signal(signal.SIGINT)
    output, _ = kit.communicate(timeout=60)
    assert (kit.returncode, "Ctrl-C" in json.loads(output)["error"]) == (130, True)


def test_a_child_of_the_submission_dies_with_it(tmp_path):
    source = f"""
        import os, time

        if pid := os.fork():
            open({str(tmp_path / "child")!r}, "w").write(str(pid))
            os._exit(0)
        time.sleep(600)
        custom_kernel = None
    """
    status, result = pk_json("check", write("k.py", source, HEADER))
    assert (status, codes(result)) == (1, ["exited"])
    assert not is_alive(int((tmp_path / "child").read_text()))


def test_the_files_after_a_fault_are_still_checked():
    for name in ("segfaults", "syntax_error"):
        write(f"all/{name}.py", (WRONG / f"{name}.py").read_text())
    write("all/works.py", HISTOGRAM, HEADER)
    done = pk("check", "all", "--problem", small_problem(), "--no-bench")
    assert done.returncode == 1
    assert "3 files: 1 pass, 2 fail, 0 not run" in done.stdout
    assert "SIGSEGV" in done.stdout


def test_a_second_timing_waits_for_the_first():
    file, messages = write("k.py", HISTOGRAM, HEADER), []
    options = Options(str(small_problem(edge_cases={})))
    queue = queue_folder(check(file, options, bench=False).environment.uuid)
    with ThreadPoolExecutor() as pool:
        with closing(Ticket(queue, True, "timing other.py")):
            messages.clear()
            second = pool.submit(check, file, options, context=RunContext(messages.append))
            wait_for(lambda: any(isinstance(each, LongWait) for each in messages))
            with pytest.raises(TimeoutError):
                second.result(timeout=2)
        assert second.result(timeout=300).verdict == "pass"
    assert any("waiting for another run" in each and "other.py" in each for each in messages)


def test_a_submission_that_kills_its_keeper_is_stopped_too(tmp_path):
    source = f"""
        import os, time

        open({str(tmp_path / "pid")!r}, "w").write(str(os.getpid()))
        os.kill(os.getppid(), 9)
        time.sleep(600)
        custom_kernel = None
    """
    status, result = pk_json("check", write("k.py", source, HEADER))
    assert (status, codes(result)) == (3, ["machine-error"])
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_a_dead_fork_server_is_replaced():
    arguments = "check", write("k.py", HISTOGRAM, HEADER), "--problem", small_problem()
    assert pk(*arguments, "--no-bench").returncode == 0
    server, _ = FORK_SERVER._running
    server.kill()
    server.wait()
    assert pk(*arguments, "--no-bench").returncode == 0


def test_a_torch_that_does_not_import_is_named(workspace, monkeypatch, own_fork_server):
    write("broken/torch/__init__.py", "raise ImportError('libtorch is missing')")
    monkeypatch.setenv("PYTHONPATH", str(workspace / "broken"), prepend=os.pathsep)
    done = pk("check", write("k.py", HISTOGRAM, HEADER))
    assert (done.returncode, "libtorch is missing" in done.stderr) == (2, True)
    write("broken/torch/__init__.py", "raise ImportError('now it lacks another')")
    assert "now it lacks another" in pk("check", "k.py").stderr


def test_the_warm_process_does_not_supply_an_import_that_the_file_lacks():
    source = "import torch\ntorch.utils.cpp_extension.load_inline\n" + HISTOGRAM
    status, result = pk_json("check", write("k.py", source, HEADER))
    assert (status, codes(result)) == (1, ["exception"])


def test_what_the_fork_server_preloads_cannot_touch_a_gpu():
    """worker.device asks for the GPU at its import, and a CUDA context does not survive a fork."""
    program = "from popcorn_kit.worker import fork_server; assert not fork_server._preload()\n"
    program += "import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "popcorn_kit.worker.emulation.tensors" in modules
    assert "popcorn_kit.worker.device" not in modules
