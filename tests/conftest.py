import os

import pytest
from hypothesis import HealthCheck, settings
from support import HAS, ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    for need in ("gpu", "nvcc"):
        if item.get_closest_marker(need) and not HAS[need]:
            pytest.skip(f"needs {need}")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own working folder, state and builds."""
    folder = tmp_path / "my work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("POPCORN_KIT_HOME", raising=False)
    monkeypatch.setenv("POPCORN_KIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return folder
