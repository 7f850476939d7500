"""--on ssh://, against a real sshd whose Python has torch and nothing of the kit's."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from popcorn_kit.base.device_queue import occupants
from tests.support.kit import HEADER, HISTOGRAM, codes, finding, pk, start, wait_for, write
from tests.support.problems import changed, small_problem
from tests.support.remotes import SSHD, Sshd, bare_python

pytestmark = pytest.mark.skipif(not SSHD, reason="needs sshd")
WRONG = HISTOGRAM.replace("data[0]", "data[0][1:]")
HANGS = """
import pathlib, subprocess, time
def custom_kernel(data):
    subprocess.Popen(["sleep", "600"])
    pathlib.Path({!r}).touch()
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    with tempfile.TemporaryDirectory() as server.sockets:
        yield server
        server.drop_connections()
    server.process.terminate()
    server.process.wait()


@pytest.fixture
def there(sshd, monkeypatch):
    """Runs a command on the target, from a Python in which importing torch fails."""
    write(sshd.folder / "no torch" / "torch.py", "raise ImportError('torch was imported here')")
    monkeypatch.setenv("PYTHONPATH", str(sshd.folder / "no torch"), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(sshd.bin), prepend=os.pathsep)
    monkeypatch.setenv("POPCORN_KIT_CACHE", str(sshd.folder / "local cache"))
    monkeypatch.setenv("TMPDIR", sshd.sockets)
    monkeypatch.delenv("POPCORN_KIT_LINGER_S")

    def run(*arguments, on=sshd.target):
        done = pk(*arguments, "--json", *(["--on", on] if on else []), check=False)
        return done.returncode, json.loads(done.stdout)

    return run


@pytest.fixture
def logins_to_connect(sshd, there):
    """Connects from a new process as a command does, but starts no worker, which needs torch."""
    program = "import sys; from popcorn_kit.targets.resolve import hosts_of\n"
    program += "print(hosts_of(sys.argv[1])[0].machine().cache)"

    def connect():
        before = sshd.logins
        cache = subprocess.check_output([sys.executable, "-c", program, sshd.target], text=True)
        assert cache == f"{sshd.folder}/cache\n"
        return sshd.logins - before

    return connect


@pytest.fixture
def hanging(sshd, there):
    """A check whose call is under way, with the device's lock."""
    file = write("k.py", HANGS.format(str(Path("called").absolute())), HEADER)
    process = start("bench", file, "--on", sshd.target, "--json")
    wait_for(Path("called").exists)
    yield process
    process.kill()
    process.communicate()


def test_results_and_history_are_those_of_a_local_run(sshd, there, monkeypatch):
    options = "--problem", small_problem(), "--device", "cpu"
    file = write("k.py", f"print('héllo')\n{WRONG}", HEADER)
    status, remote = there("check", file, *options)
    assert there("diff", file, *options, "-o", "map.png")[0] == status == 1
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"].split(os.pathsep, 1)[1])
    local = json.loads(pk("check", file, *options, "--json").stdout)
    (remote,), (local,) = remote["results"], local["results"]
    replay = remote["findings"][0].pop("replay")
    assert replay == f"{local['findings'][0].pop('replay')} --on '{sshd.target}'"
    assert (remote["findings"], remote["output"]) == (local["findings"], "héllo\n")
    assert len(json.loads(pk("history", "--json").stdout)["runs"]) == 2


def test_the_connection_and_its_warm_python_serve_the_next_command(sshd, there, monkeypatch):
    file = write("k.py", f"import os\nprint(os.getsid(os.getppid()))\n{HISTOGRAM}", HEADER)
    options = "--problem", small_problem(), "--no-bench"
    first, logins = there("check", file, *options), sshd.logins
    assert pk("target", sshd.target).returncode == 0
    second = there("check", file, *options, on=None)
    assert (first[0], second[0], sshd.logins) == (0, 0, logins)
    assert first[1]["results"][0]["output"] == second[1]["results"][0]["output"]  # the fork server
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "0")  # or a local agent would outlast the tests
    assert "torch was imported here" in there("check", file, *options, on="local")[1]["error"]


def test_the_commands_that_time(there):
    options = "--problem", small_problem(edge_cases={})
    slow = "import time\nPAUSE = 9  # %CHOICE% PAUSE pause 0,9\n"
    slow += HISTOGRAM.replace("    return", "    time.sleep(PAUSE / 2000)\n    return")
    a, b = write("a.py", slow, HEADER), write("b.py", HISTOGRAM, HEADER)
    status, bench = there("bench", b, "--no-compile", *options)
    assert (status, len(bench["results"][0]["benchmarks"])) == (0, 2)
    assert there("compare", a, b, "--rounds", 3, *options)[1]["speedup"] > 0
    status, tuning = there("tune", a, "--rounds", 3, "-o", "best.py", *options)
    assert (status, len(tuning["trials"]), Path("best.py").exists()) == (0, 2, True)
    assert codes(there("profile", b, "--device", "cpu", *options)[1]["results"][0]) == ["needs-gpu"]


def test_a_crash_a_timeout_and_an_evaluator(there):
    crash = write("k.py", "import os\ndef custom_kernel(data):\n    os.abort()", HEADER)
    assert finding(there("check", crash)[1]["results"][0], "crash")["line"] == 5
    hang = write("k.py", HANGS.format("called"), HEADER)
    assert codes(there("check", hang, "--timeout", 1)[1]["results"][0]) == ["timeout"]
    echo = write("k.py", "def nanoseconds(mode, n): return 500 * n")
    assert there("check", echo, "--problem", changed())[1]["results"][0]["score_us"] == 4


def test_a_dropped_link_leaves_no_process_and_no_lock(sshd, there):
    text = HANGS.format(str(Path("called").absolute())).replace(
        "    subprocess.Popen",
        "    CALLS.append(0)\n    if len(CALLS) < 8: return data[0].bincount(minlength=256)\n"
        "    subprocess.Popen",
    )
    file = write("k.py", f"CALLS = []\n{text}", HEADER)
    process = start("check", file, "--problem", small_problem(), "--on", sshd.target, "--json")
    wait_for(Path("called").exists)
    (queue,) = (sshd.folder / "tmp").glob("*.queue")
    assert occupants(queue)  # the eighth call is a timed one
    sshd.drop_connections()
    stdout, _ = process.communicate()
    assert (process.returncode, "connection to box was lost" in stdout) == (2, True)
    wait_for(lambda: not sshd.remote_processes())
    assert not occupants(queue)
    assert not list((sshd.folder / "cache" / "runs").glob("popcorn*"))


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_frees_the_remote_and_keeps_the_connection(sshd, there, hanging, end):
    def has_sleeper():
        return any(command.startswith(b"sleep") for command in sshd.remote_processes())

    assert has_sleeper()
    logins = sshd.logins
    hanging.send_signal(end)
    assert hanging.wait() == (130 if end == signal.SIGINT else -end)
    wait_for(lambda: not has_sleeper())
    assert there("diff", write("k.py", WRONG, HEADER))[0] == 1
    assert sshd.logins == logins


def test_a_second_command_at_once_makes_its_own_connection(logins_to_connect, hanging):
    assert logins_to_connect() == 1


def test_a_watch_connects_again(sshd, there):
    file = write("k.py", WRONG, HEADER)
    with start("check", file, "--watch", "--on", sshd.target, "--json") as process:
        try:
            assert json.loads(process.stdout.readline())["results"][0]["verdict"] == "fail"
            assert any("watching" in line for line in process.stderr)
            sshd.drop_connections()
            wait_for(lambda: not sshd.remote_processes())
            write(file, "custom_kernel = 3", HEADER)
            assert codes(json.loads(process.stdout.readline())["results"][0]) == [
                "no-custom-kernel"
            ]
        finally:
            process.kill()


def test_a_kept_connection_is_replaced_when_its_code_or_settings_change(sshd, logins_to_connect):
    logins_to_connect()
    assert logins_to_connect() == 0
    shutil.rmtree(sshd.folder / "cache")
    assert logins_to_connect() == 1
    with (sshd.folder / "config").open("a") as config:
        config.write(" Compression yes\n")
    assert logins_to_connect() == 1


def test_an_unused_connection_ends_by_itself(sshd, there, monkeypatch):
    sshd.drop_connections()
    wait_for(lambda: not sshd.remote_processes())
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "1")
    logins = sshd.logins
    status, health = there("doctor", on=f"ssh://{sshd.user}@127.0.0.1:{sshd.port}{sshd.python}")
    lacking = {item["name"] for item in health["items"] if item["remedy"]}
    assert (status, "triton" in lacking, "torch" in lacking) == (0, True, False)
    assert sshd.logins == logins + 1
    wait_for(lambda: not sshd.remote_processes())


def test_the_agent_gives_up_on_a_silent_link():
    serve = "from popcorn_kit.targets.remote.agent import serve; serve(silence=0.1)"
    with subprocess.Popen([sys.executable, "-c", serve], stdin=subprocess.PIPE) as agent:
        assert agent.wait(60) == 0


def test_what_is_missing_is_named_and_no_path_is_code(sshd, there, tmp_path):
    status, health = there("doctor", on=f"ssh://box{bare_python(tmp_path / 'bare', False)}")
    assert (status, "No module named 'torch'" in health["items"][0]["remedy"]) == (3, True)
    trap = tmp_path / "trap"
    for path in (
        f"x; touch {trap}",
        f"$(touch {trap})",
        f"~/`touch {trap}`",
        f"a'; touch {trap};'",
    ):
        status, said = there("doctor", on=f"ssh://box/{path}")
        assert (status, "Name its Python" in said["error"], trap.exists()) == (2, True, False)
    assert "Host key verification failed" in there("doctor", on="ssh://stranger")[1]["error"]
