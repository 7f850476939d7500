import gc
import math
import os
import site
import socket
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.internal.conjecture import providers

from popcorn_kit.cli.shared import console
from popcorn_kit.engine import sizes
from popcorn_kit.engine.plans import scouting, strict
from popcorn_kit.engine.timing import rounds
from popcorn_kit.leaderboard import transport
from popcorn_kit.targets import resolve
from popcorn_kit.targets.local import worker as local_worker
from popcorn_kit.targets.local.launch import ForkServer
from popcorn_kit.targets.remote.kept_agents import kept_agents
from tests.support.fake_host import FakeHost
from tests.support.findings import codes_made_by_the_kit
from tests.support.kit import HAS, ROOT
from tests.support.lasting_cache import digest_of_builders, drop_outdated
from tests.support.leaderboard import USER_ID, Leaderboard

os.environ["OMP_NUM_THREADS"] = "1"  # the tests already run side by side
gc.disable()  # until the test modules are imported

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Or it would draw on the constants of whichever modules earlier tests have imported.
providers.is_local_module_file = lambda path: False


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    set_hypothesis_home_dir(session.config.cache.mkdir("hypothesis"))  # for its table of Unicode
    if not hasattr(session.config, "workerinput"):  # once, before xdist starts its workers
        drop_outdated(session.config.cache.mkdir("objects"), digest_of_builders())


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    gc.freeze()  # so that later collections skip all that the test modules have imported
    gc.enable()
    gc.set_threshold(100_000)  # as in `pk`


def pytest_runtest_setup(item):
    for need in ("gpu", "nvcc"):
        if item.get_closest_marker(need) and not HAS[need]:
            pytest.skip(f"needs {need}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    promised = {code for mark in item.iter_markers("finds") for code in mark.args}
    with codes_made_by_the_kit() if promised else nullcontext(set()) as made:
        result = yield
    assert promised <= made, "the test is marked `finds`, and the kit made no such finding"
    return result


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, pytestconfig):
    """Each test has its own working folder, state and run folders, and all share their builds."""
    folder, cache = tmp_path / "my work", tmp_path / "cache"
    folder.mkdir()
    cache.mkdir()
    for name in ("objects", "emulator"):
        (cache / name).symlink_to(pytestconfig.cache.mkdir(name))
    monkeypatch.chdir(folder)
    monkeypatch.delenv("POPCORN_KIT_HOME", raising=False)
    monkeypatch.setenv("POPCORN_KIT_CACHE", str(cache))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "0")  # so that no process outlasts its test
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(pytestconfig.cache.mkdir("inductor")))
    # Inductor spends most of a first compile on probing the CPU and precompiling its header.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_device_locks(tmp_path_factory):
    """Tests in other processes must not wait for this one's turn on the CPU."""
    if HAS["gpu"]:
        yield
        return
    tmp_path_factory.getbasetemp()  # or it would lie in the folder below
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture
def own_fork_server(monkeypatch):
    """For a test that would restart the shared one, which takes an import of torch."""
    monkeypatch.setattr(local_worker, "FORK_SERVER", server := ForkServer())
    yield server
    server.stop()


@pytest.fixture
def long_series():
    """For a test of what the state check finds, or of a kernel that must pass it."""


@pytest.fixture(autouse=True)
def short_series(request, monkeypatch):
    """On a CPU, one call for each input and two turns of samples, not seconds of calls."""
    if not (HAS["gpu"] or "long_series" in request.fixturenames):
        monkeypatch.setattr(strict, "SERIES_WORK", 0)
    if not (HAS["gpu"] or "host" in request.fixturenames):
        monkeypatch.setattr(rounds, "MAX_TURNS", 2)


@pytest.fixture(autouse=True)
def nothing_is_late(monkeypatch):
    """Or a busy machine would change the order of a file's second check."""
    monkeypatch.setattr(scouting, "LATE_SECONDS", math.inf)
    monkeypatch.setattr(console, "_QUICK_SECONDS", math.inf)


@pytest.fixture(autouse=True)
def limit_work(monkeypatch):
    """A function that sets the most work for a case without a GPU.

    At first that is just enough for the histogram's scored case, which takes a tenth of a second.
    """
    limit = partial(monkeypatch.setattr, sizes, "CASE_WORK")
    limit(2e8)
    return limit


@pytest.fixture
def empty_cache(workspace, tmp_path):
    """For a test that must see the compiler run."""
    (tmp_path / "cache/objects").unlink()


@pytest.fixture
def host(monkeypatch):
    """A fake host in this machine's place. The kit must close every worker that it starts."""
    fake = FakeHost()
    monkeypatch.setattr(resolve, "LOCAL", fake)
    yield fake
    assert all(worker.is_closed for worker in fake.workers)


@pytest.fixture
def kept_alive(workspace, monkeypatch):
    """Agents outlast their commands, as they do for users, and end with the test."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket needs a short path
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        monkeypatch.delenv("POPCORN_KIT_LINGER_S")
        yield f"TMPDIR={folder}"  # by which their processes are known
        kept_agents(stop=True)


@pytest.fixture(scope="session")
def closed_port():
    """Held but not listened on, so that nothing answers there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, closed_port):
    """No test can read the developer's logins, reach a real service or open a browser."""
    kept = {
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": Path.home() / ".cache",
        "TRITON_HOME": Path.home(),
    }
    for name, value in kept.items():
        monkeypatch.setenv(name, os.environ.get(name) or str(value))
    folder = tmp_path_factory.mktemp("my home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("POPCORN_API_URL", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in [name for name in os.environ if name.startswith("MODAL_")]:
        monkeypatch.delenv(name)
    for name in ("MODAL_SERVER_URL", "MODAL_STREAMS_URL"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("MODAL_CONFIG_PATH", str(folder / ".modal.toml"))
    monkeypatch.setenv("MODAL_DISABLE_API_PROXY", "1")
    for name in ("XDG_CONFIG_HOME", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def server(home, monkeypatch):
    """A leaderboard on loopback, to which the user is logged in, and a client that never pauses."""
    monkeypatch.setattr(transport, "PACE", transport.Pace(pauses=(0, 0), poll=0))
    (home / ".popcorn.yaml").write_text(f"cli_id: {USER_ID}\n")
    with Leaderboard() as board:
        monkeypatch.setenv("POPCORN_API_URL", board.url)
        yield board


@pytest.fixture
def warm_exact(monkeypatch):
    """--exact gets a forked worker too, where a cold one would take one more import of torch."""
    start = resolve.LOCAL.start
    monkeypatch.setattr(resolve.LOCAL, "start", lambda device, *options, **more: start(device))
