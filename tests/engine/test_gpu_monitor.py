"""Noticing throttling and other users of a GPU."""

from types import SimpleNamespace

import pynvml
import pytest

from popcorn_kit.engine.timing.gpu_monitor import GpuMonitor


@pytest.mark.parametrize(
    ("reasons", "strangers", "used", "expected"),
    [
        (0x1, 0, 1 << 20, {}),
        (0x4, 0, 0, {"gpu-throttled": "power cap, and ran at 1500"}),
        pytest.param(
            0x20,
            2,
            0,
            {"gpu-throttled": "heat", "gpu-shared": "2 other processes"},
            marks=pytest.mark.finds("gpu-throttled", "gpu-shared"),
        ),
        (0, 0, 1 << 30, {"gpu-shared": "1,024 MiB"}),
    ],
)
def test_throttling_and_other_users_are_noticed(reasons, strangers, used, expected, monkeypatch):
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByUUID": "handle",
        "nvmlDeviceGetCurrentClocksThrottleReasons": reasons,
        "nvmlDeviceGetClockInfo": 1500,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=used),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    monitor = GpuMonitor("uuid")
    for own in (0, 2):
        listed = [None] * (own + strangers)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _, x=listed: x)
        monitor.observe(own)
    found = {finding.code: finding.message for finding in monitor.findings()}
    assert found.keys() == expected.keys()
    assert all(words in found[code] for code, words in expected.items())
