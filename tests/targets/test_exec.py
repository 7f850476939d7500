"""--on exec:COMMAND, with scripts that behave as srun, docker and ssh do."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import Exec, Modal, parse_target
from popcorn_kit.targets.remote import wire
from popcorn_kit.targets.remote.kept_agents import kept_agents
from popcorn_kit.targets.remote.routes import route_to
from popcorn_kit.targets.resolve import hosts_of
from tests.support.kit import HEADER, HISTOGRAM, pk, start, wait_for, write
from tests.support.problems import small_problem
from tests.support.remotes import bare_python, processes_with

IN_TERMINAL = f"exec '{sys.executable}' -c 'import pty, sys; pty.spawn(sys.argv[1:])' \"$@\""
TWO_TASKS = """
import contextlib, os, subprocess, sys, threading
tasks = [subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE) for _ in "12"]
def record(task):
    status = task.wait()
    with open("ended", "a") as file:
        file.write(f"{status}\\n")
def broadcast():
    while chunk := os.read(0, 65536):
        for task in tasks:
            with contextlib.suppress(BrokenPipeError):
                os.write(task.stdin.fileno(), chunk)
threading.Thread(target=broadcast, daemon=True).start()
for task in tasks:
    threading.Thread(target=record, args=[task]).start()
"""
KNOBS = f"OFF = 0  # %CHOICE% OFF off 0,1,2,3\n{HISTOGRAM.rstrip()} + OFF\n"


def target(script, name="my runner"):
    path = write(name, f"#!/bin/sh\n{script}\n").absolute()
    path.chmod(0o755)
    return f"exec:{shlex.quote(str(path))}"


def test_commands_are_split_and_never_expanded():
    assert parse_target("EXEC: srun -J 'a b' $(x);") == Exec(("srun", "-J", "a b", "$(x);"))
    assert parse_target("Modal://a100-80gb") == Modal("A100-80GB")


@given(st.text("ab '\"\\\n\0~$é"))
def test_any_command_is_words_or_a_message(text):
    try:
        words = parse_target(f"exec:{text}").words
    except KitError as error:
        assert str(error).endswith(".")
    else:
        assert words[0] and parse_target(f"exec:{shlex.join(words)}").words == words


@pytest.mark.parametrize("script", ['exec "$@"', 'echo a banner; exec sh -c "$*"'])
def test_the_arguments_survive_with_and_without_a_shell(script):
    (host,) = hosts_of(target(script))
    assert host.machine().cache == os.environ["POPCORN_KIT_CACHE"]
    host.reset()


def test_the_python_is_the_named_one_or_else_one_with_torch(tmp_path):
    bare = bare_python(tmp_path / "bare", with_torch=False)
    bare.with_name("ninja").touch(0o755)
    runner = target(f'PATH="{bare.parent}:/usr/bin:/bin"; exec "$@"')
    for text, is_bare in ((runner, False), (f"{runner} {shlex.quote(str(bare))}", True)):
        (host,) = hosts_of(text)
        assert Path(host.machine().ninja).is_relative_to(bare.parent) == is_bare
        host.reset()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'error: invalid partition' >&2; exit 1", "my runner. error: invalid partition"),
        ("exit 0", "which must print 1"),
        ('PATH=/nowhere; exec "$@"', "end the command with its Python's path"),
        ('POPCORN_KIT_CACHE=/dev/null/cache exec "$@"', "Not a directory"),
        (IN_TERMINAL, "my runner allocates a terminal"),
    ],
)
def test_a_command_that_cannot_serve_is_named_with_the_cause(script, words):
    done = pk("check", write("k.py", HISTOGRAM, HEADER), "--on", target(script))
    assert (done.returncode, words in done.stderr, done.stdout) == (2, True, "")
    assert "no program absent" in pk("doctor", "--on", "exec:absent --flag").stderr


def test_modules_in_the_working_folder_do_not_run():
    for name in ("tokenize", "readline", "rlcompleter", "linecache", "traceback", "torch"):
        write(f"{name}.py", "open('ran', 'a').write(__name__)")
    (host,) = hosts_of(target('exec "$@"'))
    assert host.machine().cores
    host.reset()
    assert not Path("ran").exists()


def test_of_two_tasks_that_get_the_same_input_one_is_the_agent():
    srun = f"exec:{shlex.join([sys.executable, '-c', TWO_TASKS, sys.executable])}"
    (host,) = hosts_of(srun)
    assert host.machine().cores
    ended = Path("ended")
    wait_for(lambda: ended.exists() and ended.read_text())
    assert (ended.read_text(), host.gpu_state("none")) == ("0\n", None)
    host.reset()
    wait_for(lambda: ended.read_text() == "0\n0\n")


def test_a_warm_agent_serves_only_the_same_environment(kept_alive):
    def pid_with(**variables):
        code = "from popcorn_kit.targets.resolve import hosts_of\nhosts_of('exec:env')[0].machine()"
        subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True)
        (agent,) = kept_agents()
        return agent.pid

    assert pid_with(ONE="1") == pid_with(ONE="1", OLDPWD="/") != pid_with(ONE="2")
    assert not processes_with("ONE=1")


def test_a_kept_ssh_connection_depends_on_the_variables_that_ssh_sends(monkeypatch):
    target("echo 'sendenv SENT_*'", "bin/ssh")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    identity = route_to(parse_target("ssh://box")).identity
    before = repr(identity())
    monkeypatch.setenv("OTHER", "1")
    assert repr(identity()) == before
    monkeypatch.setenv("SENT_ONE", "1")
    assert repr(identity()) != before


def test_a_queue_shows_progress_and_ctrl_c_leaves_it(kept_alive):
    queue = target("echo 'job 7 queued and waiting' >&2; sleep 600; exit", "srun")
    with start("check", write("k.py", HISTOGRAM, HEADER), "--on", queue) as process:
        assert "waiting for srun, 1 s: job 7 queued and waiting" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_for(lambda: not processes_with(kept_alive))


def test_a_link_that_goes_silent_is_lost(monkeypatch):
    monkeypatch.setattr(wire, "PING_SECONDS", 0.3)
    (host,) = hosts_of(target('echo $$ >> pid; exec "$@"'))
    assert host.machine().cores
    time.sleep(2.5)  # longer than a silence may last, but the agent answers the pings
    assert host.gpu_state("none") is None
    assert len(Path("pid").read_text().split()) == 1
    os.kill(agent := int(Path("pid").read_text()), signal.SIGSTOP)
    try:
        with pytest.raises(KitError, match="stopped answering"):
            host.gpu_state("none")
    finally:
        os.kill(agent, signal.SIGKILL)


def test_an_edited_script_replaces_the_agent_that_holds_the_only_gpu(kept_alive, monkeypatch):
    def cache_of(text):
        code = "import sys; from popcorn_kit.targets.resolve import hosts_of\n"
        code += "print(hosts_of(sys.argv[1])[0].machine().cache, end='')"
        return subprocess.check_output([sys.executable, "-c", code, text], text=True, timeout=60)

    for name in ("old", "new"):
        runner = target(f'POPCORN_KIT_CACHE={name} exec flock gpu "$@"')
        assert cache_of(runner) == str(Path(name).absolute())
    (before,) = kept_agents()
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "50")
    cache_of(runner)
    assert [(each.pid, each.seconds_left <= 50) for each in kept_agents()] == [(before.pid, True)]


@pytest.mark.long
def test_a_search_spreads_over_targets_and_a_lost_one_gives_no_verdict(kept_alive):
    runner = target('echo $$ > "$0.pid"; exec "$@"') + f" {shlex.quote(sys.executable)}"
    targets = "--on", target("exit 1", "down"), "--on", runner, "--on", "local"
    options = "--problem", small_problem(edge_cases={}), "--device", "cpu", "--json"
    done = pk("tune", write("k.py", KNOBS, HEADER), *targets, *options, "--rounds", 3, check=False)
    tuning = json.loads(done.stdout)
    assert (tuning["devices"], len(tuning["trials"]), tuning["best"]["knobs"]) == (2, 4, {"OFF": 0})
    assert tuning["targets"] == [runner, "local"]
    assert "went without that target" in tuning["findings"][0]["message"]

    called = Path("called").absolute()
    write("k.py", f"import time\nopen({str(called)!r}, 'w')\ntime.sleep(600)\n{HISTOGRAM}", HEADER)
    with start("check", "k.py", "--on", runner, *options) as process:
        wait_for(called.exists)
        os.kill(int(Path("my runner.pid").read_text()), signal.SIGKILL)
        assert "connection to my runner was lost" in json.load(process.stdout)["error"]
        assert process.wait() == 2
    assert pk("agents", "--stop").returncode == 0
    wait_for(lambda: not processes_with(kept_alive))
    assert json.loads(pk("history", "--json").stdout)["total"] == 1
