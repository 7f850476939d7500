"""--on modal://, through the real client and a stand-in for its service."""

import pytest

from popcorn_kit.targets import resolve
from popcorn_kit.targets.remote import program_pipe, routes, wire
from tests.support.kit import HEADER, HISTOGRAM, pk, wait_for, write
from tests.support.problems import small_problem
from tests.support.remotes import processes_with


@pytest.fixture
def modal(kept_alive, home, monkeypatch):
    """The only service that the client can reach: `home` has hidden any other, and any account."""
    pytest.importorskip("modal_proto")
    from tests.support import modal_service as stand_in

    resolve._remote_hosts.cache_clear()
    with stand_in.ModalService() as service:
        for name, value in {"MODAL_SERVER_URL": service.url, **stand_in.TOKEN}.items():
            monkeypatch.setenv(name, value)
        yield service
        pk("agents", "--stop")


def cards(modal):
    asked = (each.definition.resources.gpu_config for each in modal.seen("SandboxCreate"))
    return [(each.gpu_type, each.count) for each in asked]


@pytest.mark.long
def test_one_limited_sandbox_serves_two_checks_and_is_stopped(modal, kept_alive):
    arguments = write("k.py", HISTOGRAM, HEADER), "--problem", small_problem(edge_cases={})
    for _ in range(2):
        done = pk("check", *arguments, "--no-bench", "--on", "modal://h100:2", check=False)
        assert (done.returncode, "is billed, for 120 s more" in done.stderr) == (0, True)
    assert cards(modal) == [("H100!", 2)]
    asked = modal.seen("SandboxCreate")[0].definition
    assert (asked.timeout_secs, asked.idle_timeout_secs) == (3600, 60)
    assert [each.mount_path for each in asked.volume_mounts] == ["/cache/objects"]
    layers = (each.image.dockerfile_commands for each in modal.seen("ImageGetOrCreate"))
    dockerfile = "\n".join(line for layer in layers for line in layer)
    for part in ("torch==2.12.0", "cuda-tile==1.4.0", "[cu13-dx]", "2025.2.1/ncu", "/opt/cutlass"):
        assert part in dockerfile
    assert "modal://H100:2  idle" in pk("agents").stdout and not modal.seen("SandboxTerminate")
    assert pk("agents", "--stop").returncode == 0
    assert len(modal.seen("SandboxTerminate")) == 1
    wait_for(lambda: not processes_with(kept_alive))


def test_a_sandbox_ends_while_its_command_is_idle(modal, monkeypatch):
    monkeypatch.setattr(wire, "PING_SECONDS", 0.05)
    monkeypatch.setattr(wire, "SILENT_PINGS", 1000)
    monkeypatch.setattr(routes, "BILLED_LINGER_SECONDS", 0)
    (host,) = resolve.hosts_of("modal://A100")
    assert host.machine().cores
    wait_for(lambda: modal.seen("SandboxTerminate"))
    wait_for(lambda: not host._current.is_open)
    assert host.gpu_state("none") is None
    assert cards(modal) == [("A100-80GB", 1)] * 2


def test_the_wait_for_a_gpu_follows_that_for_the_image_and_ctrl_c_ends_it(modal, monkeypatch):
    def progress(message):
        if "Preparing the image" in message:
            assert not modal.seen("SandboxCreate")
            modal.image_is_built = True
        if "Waiting for a free A100:2" in message and modal.seen("SandboxGetTaskId"):
            assert "build" not in message
            raise KeyboardInterrupt

    monkeypatch.setattr(program_pipe, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(program_pipe, "_REMIND_SECONDS", 0)
    modal.image_is_built = modal.gpu_is_free = False
    with pytest.raises(KeyboardInterrupt):
        resolve.hosts_of("modal://A100:2")[0].connect(progress)
    assert cards(modal) == [("A100-80GB", 2)]
    assert len(modal.seen("SandboxTerminate")) == 1


def test_an_image_that_cannot_be_built_starts_no_sandbox(modal):
    modal.build_result = {"status": "GENERIC_STATUS_FAILURE", "exception": "no such package"}
    done = pk("doctor", "--on", "modal://T4")
    assert (done.returncode, cards(modal)) == (2, [])
    assert "no such package" in done.stderr and "Traceback" not in done.stderr


def test_an_unknown_account_is_told_the_command_to_run(modal, monkeypatch):
    monkeypatch.setenv("MODAL_TOKEN_ID", "ak-revoked")
    done = pk("doctor", "--on", "modal://B200")
    assert (done.returncode, "Run `modal setup`" in done.stderr) == (2, True)
    assert "billed" not in done.stderr


def test_without_the_package_the_command_to_run_is_named(monkeypatch):
    monkeypatch.setattr(routes, "find_spec", lambda name: None)
    done = pk("doctor", "--on", "modal://L40S")
    assert (done.returncode, "pip install 'popcorn-kit[modal]'" in done.stderr) == (2, True)
