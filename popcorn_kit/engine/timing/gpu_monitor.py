"""What the driver says about a GPU during a measurement: throttling, and other users."""

from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import Host
from popcorn_kit.targets.local.host import LOCAL

# NVML's throttle reasons, without those for configured clocks or an idle GPU.
_THROTTLE_REASONS = {
    0x4: "its power cap",
    0x8: "the hardware",
    0x60: "heat",
    0x80: "the power supply",
}
_IN_USE_BYTES = 256 << 20  # less than any CUDA context takes


class GpuMonitor:
    """Watches a GPU during a measurement, and warns if it was throttled or shared."""

    def __init__(self, uuid: str | None, host: Host = LOCAL) -> None:
        self._uuid, self._host = uuid, host
        self._is_unknown = bool(uuid and host.gpu_state(uuid) is None)
        self._throttles: list[int] = []
        self._clocks_mhz: list[int] = []
        self._other_processes = self._other_bytes = 0

    def observe(self, own_processes: int) -> None:
        """Take a reading. Processes are only counted, since pids differ inside a container."""
        if not (state := self._uuid and self._host.gpu_state(self._uuid)):
            return
        self._other_processes = max(self._other_processes, state.processes - own_processes)
        if own_processes:
            self._throttles.append(state.throttles)
            if state.clock_mhz:
                self._clocks_mhz.append(state.clock_mhz)
        else:  # a desktop or another container shows only as memory in use while no worker runs
            self._other_bytes = max(self._other_bytes, state.used_bytes or 0)

    def findings(self) -> list[Finding]:
        found = []
        if self._is_unknown:
            message = "The driver does not report on this GPU, so throttling and sharing go unseen."
            found.append(Finding("check-skipped", message, "warn"))
        if causes := [
            name for bit, name in _THROTTLE_REASONS.items() if any(t & bit for t in self._throttles)
        ]:
            clocks = self._clocks_mhz
            span = f", and ran at {min(clocks)} to {max(clocks)} MHz" if clocks else ""
            message = (
                f"The GPU was throttled by {' and '.join(causes)}{span}. This affected all files "
                "alike, but the server may rank them differently. Let it cool, and compare again."
            )
            found.append(Finding("gpu-throttled", message, "warn"))
        if self._other_processes or self._other_bytes > _IN_USE_BYTES:
            count = self._other_processes
            who = "Another process" if count < 2 else f"{count} other processes"
            held = f", with {self._other_bytes >> 20:,} MiB" if self._other_bytes else ""
            message = (
                f"{who} had this GPU open{held}. Any work there disturbs the times: "
                "see `nvidia-smi`, or choose another GPU with --device."
            )
            found.append(Finding("gpu-shared", message, "warn"))
        return found
