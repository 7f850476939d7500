"""`pk mcp`, through the mcp package's own client."""

import json
import os
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from popcorn_kit.cli import mcp as command
from tests.support.fake_emulator import KERNEL, emulating
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, PK, is_alive, pk, start, wait_for, write
from tests.support.problems import small_problem

anyio, mcp = pytest.importorskip("anyio"), pytest.importorskip("mcp")
commands, jobs, tools = (
    import_module(f"popcorn_kit.cli.mcp.{name}") for name in ("command", "jobs", "tools")
)
READERS = {"history", "history_cases", "history_show", "history_diff", "wait"}
TOOLS = """
    problems new check audit diff compare bench profile asm tune
    history history_cases history_show history_diff history_restore pack wait cancel
"""


def talk(conversation, *flags):
    async def run():
        arguments = ["-m", "popcorn_kit", "mcp", "--wait=600", *flags]
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=os.environ)
        async with mcp.Client(server) as client:
            await conversation(client)

    anyio.run(run)


def talk_in_process(conversation, wait_seconds=600, leaderboard=None):
    async def run():
        async with mcp.Client(tools.make_server(leaderboard, wait_seconds)) as client:
            with anyio.fail_after(120):
                await conversation(client)

    anyio.run(run)


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


def hanging_kernel():
    """Write hangs.py, and return the file in which it will leave its pid."""
    pid = Path("pid").resolve()
    hangs = f"import os, time\nprint(os.getpid(), file=open({str(pid)!r}, 'w'))\ntime.sleep(600)\n"
    write("hangs.py", hangs + HISTOGRAM, HEADER)
    return pid


@pytest.mark.long
def test_an_agents_loop(kept_alive):
    small = {"problem": str(small_problem(edge_cases={}))}
    write("-wrong.py", HISTOGRAM.rstrip() + " + 1\n", HEADER)
    write("knobs.py", f"N = 1  # %CHOICE% N n 1,2\n{HISTOGRAM}", HEADER)
    pid = hanging_kernel()
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    async def conversation(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == TOOLS.split()
        assert tools["new"].input_schema["properties"]["lang"]["enum"] == [
            "torch",
            "triton",
            "cuda",
            "cute",
            "helion",
        ]
        assert "histogram_v2" in str(await answer(client, "problems"))
        assert (await answer(client, "new", problem="histogram_v2", output="k.py"))["files"]
        again = await client.call_tool("new", {"problem": "histogram_v2", "output": "k.py"})
        assert again.is_error and "already exists" in again.content[0].text

        arguments = {"file": "k.py", "note": "--first", **small}
        checked = await client.call_tool("check", arguments, progress_callback=on_progress)
        assert checked.structured_content["results"][0]["verdict"] == "pass"
        assert any("official cases" in message for message in messages)
        differs = await answer(client, "diff", file="-wrong.py", **small)
        assert differs["exit_code"] == 1
        assert differs["results"][0]["findings"][0]["difference"]["wrong"] == 256
        assert (await answer(client, "history", note="first"))["runs"][0]["note"] == "--first"
        compared = await answer(client, "compare", a="k.py", b="-wrong.py", **small)
        assert (compared["exit_code"], compared["speedup"]) == (1, None)
        assert (await answer(client, "profile", file="k.py", **small))["exit_code"] == 3
        assert (await answer(client, "tune", file="knobs.py", dry_run=True))["space"] == 2
        write("banned.py", f"# stream\n{HISTOGRAM}", HEADER)
        assert (await answer(client, "pack", file="banned.py", **small))["output"] is None
        write(".popcorn-kit/history.db", "no database " * 100)
        (warning,) = (await answer(client, "check", file="-wrong.py", **small))["warnings"]
        assert warning.startswith("This run was not recorded.")

        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "check", {"file": "hangs.py"})
            while not (pid.exists() and pid.read_text()):
                await anyio.sleep(0.05)
            group.cancel_scope.cancel()
        with anyio.fail_after(60):
            while is_alive(int(pid.read_text())):
                await anyio.sleep(0.05)

    talk(conversation)
    assert Path("k.py").exists()


class CommandHere:
    """Runs a tool's command in this process, where the fake host is."""

    def __init__(self, name, arguments, options):
        self._done = pk(*name.split(), "--json", *commands._flags(options), "--", *arguments)

    def answer(self):
        return json.loads(self._done.stdout) | {"exit_code": self._done.returncode}

    def is_running(self):
        return False

    def close(self):
        pass


def test_an_agent_measures_reads_the_history_and_goes_back(host, monkeypatch):
    monkeypatch.setattr(tools, "Command", CommandHere)
    small = {"problem": str(small_problem(edge_cases={}))}

    async def conversation(client):
        for cost in (10, 20):
            write("k.py", returning(cost), HEADER)
            (result,) = (await answer(client, "bench", file="k.py", **small))["results"]
            assert [each["mean_us"] for each in result["benchmarks"]] == [cost, cost]
        (run,) = (await answer(client, "history_show", run=1))["runs"]
        assert (run["kind"], run["sources"], run["result"]["score_us"]) == ("bench", ["k.py"], 10)
        assert "+    return 20" in (await answer(client, "history_diff", old=1, new=2))["diff"]
        assert (await answer(client, "history_restore", run=1))["files"] == ["k_run1.py"]
        refused = await client.call_tool("history_restore", {"run": 1, "output": "k.py"})
        assert refused.is_error and "return 20" in Path("k.py").read_text()
        await answer(client, "history_restore", run=1, output="k.py", overwrite=True)
        assert Path("k.py").read_text() == HEADER + returning(10)

    talk_in_process(conversation)


def test_an_agent_audits_and_gets_the_servers_times(host, server, monkeypatch):
    monkeypatch.setattr(tools, "Command", CommandHere)
    small = {"problem": str(small_problem(edge_cases={}))}

    async def conversation(client):
        write("k.py", returning("'wrong' if case['seed'] > 10**4 else 10"), HEADER)
        audited = await answer(client, "audit", file="k.py", budget_seconds=5, **small)
        assert audited["exit_code"] == 1 and "--case" in audited["audit"]["failures"][0]["replay"]
        for mean_us in (20, 10):
            write("k.py", returning(mean_us), HEADER)
            server.times = [("size: 10485760; contention: 10; seed: 8841", mean_us, 0.01)]
            order = {"mode": "benchmark", "wait_for_quota": True}
            sent = await answer(client, "submit", file="k.py", **order)
        assert sent["change"]["ratio"] == 0.5
        (run, _) = (await answer(client, "history"))["runs"]
        (shown,) = (await answer(client, "history_show", run=run["id"]))["runs"]
        assert run["submission"]["score_us"] == shown["submission"]["score_us"] == 10
        tables = (await answer(client, "history_cases", file="k.py"))["tables"]
        (table,) = (each for each in tables if each["server"])  # the other has the local times
        assert (table["server"], table["cases"][0]["times_us"]) == (server.url, [20, 10])

    talk_in_process(conversation, leaderboard=server.url)


def test_asm_gives_a_summary_and_pages_of_code(host, monkeypatch):
    monkeypatch.setattr(tools, "Command", CommandHere)
    emulating(monkeypatch)
    small = {"problem": str(small_problem(edge_cases={}))}
    write("a.py", f"CODE = ('@P0 LDG.E R1, [R2]',) * 400\n{KERNEL}{returning()}", HEADER)
    write("b.py", f"CODE = ('.L_x_0:', 'EXIT')\n{KERNEL}{returning()}", HEADER)

    async def conversation(client):
        both = await answer(client, "asm", file="a.py", other="b.py", **small)
        tallies = [each["kernels"][0]["opcodes"] for each in both["results"]]
        assert tallies == [{"LDG.E": 400}, {"EXIT": 1}]
        assert len(both["changes"][0]["diff"]) == 40 and len(json.dumps(both)) < 4096
        first = await answer(client, "asm", file="a.py", kernel="kern", **small)
        rest = await answer(
            client, "asm", file="a.py", kernel="kern", start=first["next_start"], **small
        )
        assert (first["listing"] + rest["listing"]).count("LDG") == 400
        assert "next_start" not in rest

    talk_in_process(conversation)


def test_submitting_is_offered_only_on_request(server):
    write("k.py", f"# stream\n{HISTOGRAM}", HEADER)

    async def conversation(client):
        refused = await answer(client, "submit", file="k.py")
        assert (refused["exit_code"], refused["submission"], server.seen("POST")) == (1, None, [])
        assert refused["server"] == server.url
        assert server.url in (await client.list_tools()).tools[-1].description

    talk(conversation, "--allow-submit")


def test_submitting_needs_a_named_server(monkeypatch):
    monkeypatch.delenv("POPCORN_API_URL")  # as clients do
    monkeypatch.setattr(tools, "make_server", lambda *_: pytest.fail("it must not start"))
    done = pk("mcp", "--allow-submit")
    assert (done.returncode, '"env": {"POPCORN_API_URL": ' in done.stderr) == (2, True)


def test_tools_write_only_in_the_workspace_and_their_hints_say_what_they_do(tmp_path):
    outside = write(tmp_path / "outside/k.py", HISTOGRAM, HEADER)
    write("k.py", HISTOGRAM, HEADER)
    Path("door").symlink_to(outside.parent)
    Path("link.py").symlink_to(outside)
    calls = [("pack", {"file": file}) for file in ("../outside/k.py", "door/k.py")]
    for output in ("../x.py", str(outside), "door/x.py", "link.py", "door/../x.py"):
        calls += [
            ("new", {"problem": "histogram_v2", "output": output}),
            ("pack", {"file": "k.py", "output": output, "overwrite": True}),
            ("tune", {"file": "k.py", "output": output}),
            ("history_restore", {"run": 1, "output": output, "overwrite": True}),
        ]

    async def conversation(client):
        for tool, arguments in calls:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and "write only under" in result.content[0].text
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        harmless = {name for name, hint in hints.items() if not hint.destructive_hint}
        assert {name for name, hint in hints.items() if hint.read_only_hint} == READERS
        assert harmless == {*READERS, "new"}
        closed = {name for name, hint in hints.items() if not hint.open_world_hint}
        assert closed == {*harmless, "cancel", "history_restore"}

    talk_in_process(conversation)
    assert list(outside.parent.iterdir()) == [outside] and not (tmp_path / "x.py").exists()


def test_a_long_call_reports_progress_and_goes_on_as_a_job(monkeypatch):
    """The command waits for a target that says nothing until the file `go` appears."""
    monkeypatch.setattr(jobs, "PROGRESS_SECONDS", 0)
    script = "echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; echo no such queue >&2"
    assert pk("target", f"exec:sh -c {shlex.quote(script)}").returncode == 0
    write("k.py", HISTOGRAM, HEADER)
    pids, messages = write("pids", ""), []

    async def on_progress(progress, total, message):
        messages.append(message)

    async def ended(client, job):
        while True:
            result = await client.call_tool("wait", {"job": job})
            if result.is_error or result.structured_content["status"] != "running":
                return result

    async def conversation(client):
        first, second = [await answer(client, "check", file="k.py") for _ in "12"]
        assert (first["status"], first["job"], second["job"]) == ("running", 1, 2)
        while len(pids.read_text().split()) < 2 or len(messages) == len(set(messages)):
            messages.clear()  # until one call has repeated a message
            await client.call_tool("wait", {"job": 1}, progress_callback=on_progress)
        with anyio.move_on_after(0.01):  # a client that gives up on a poll does not end the job
            await client.call_tool("wait", {"job": 2})
        cancelled = await answer(client, "cancel", job=1)
        assert (cancelled["status"], cancelled["exit_code"]) == ("cancelled", 130)
        wait_for(lambda: sum(map(is_alive, pids.read_text().split())) == 1)
        write("go", "")
        assert "no such queue" in (await ended(client, 2)).content[0].text
        listing = await answer(client, "problems")
        for _ in "12":  # an answer can be fetched again
            (row, *_) = (await ended(client, listing["job"])).structured_content["problems"]
            assert list(row) == ["name", "board", "gpus", "ended"]
        assert (await client.call_tool("wait", {"job": 9})).is_error

    talk_in_process(conversation, wait_seconds=0.1)


def test_a_running_job_names_the_case_that_has_failed(monkeypatch):
    script = (
        "import time; from popcorn_kit.cli.shared.console import CaseFailed, progress_display\n"
        "with progress_display() as say: say(CaseFailed('n: 3')); say('later'); time.sleep(600)"
    )
    program = [sys.executable, "-c", script]
    monkeypatch.setattr(commands, "python_running", lambda module: program)
    job = jobs.CommandJob(command := commands.Command("check", [], {}), dict)
    try:
        wait_for(lambda: jobs._status(1, job)["progress"] == "later")
        assert jobs._status(1, job)["failed"] == "n: 3"
    finally:
        command._process.kill()
        command._process.wait()
        command.close()


def test_killing_the_server_ends_a_running_command():
    pid = hanging_kernel()
    client = {"protocolVersion": "2025-06-18", "capabilities": {}}
    client["clientInfo"] = {"name": "test", "version": "1"}
    check = {"name": "check", "arguments": {"file": "hangs.py"}}
    as_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *PK]
    with start("mcp", program=as_background_job, stdin=subprocess.PIPE) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=1, method="initialize", params=client)
        server.stdout.readline()
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=check)
        wait_for(lambda: pid.exists() and pid.read_text())
        server.kill()
        wait_for(lambda: not is_alive(int(pid.read_text())))


def test_a_plain_install_names_the_extra(monkeypatch):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    done = pk("mcp")
    assert (done.returncode, "popcorn-kit[mcp]" in done.stderr) == (2, True)
