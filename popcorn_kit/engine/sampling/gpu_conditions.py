"""What the driver says about a GPU during a measurement: throttling, and other users."""

from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import Host
from popcorn_kit.targets.local.host import LOCAL

# The driver's reasons for a lower clock, without those that are settings or mean an idle GPU.
_REASONS = {0x4: "its power cap", 0x8: "the hardware", 0x60: "heat", 0x80: "the power supply"}
_STRANGER_BYTES = 256 << 20  # less than any CUDA context takes


class Conditions:
    def __init__(self, uuid: str | None, host: Host = LOCAL) -> None:
        self._uuid, self._host = uuid, host
        self._is_unknown = bool(uuid and host.gpu_state(uuid) is None)
        self._throttles: list[int] = []
        self._clocks_mhz: list[int] = []
        self._strangers = self._stranger_bytes = 0

    def observe(self, own_processes: int) -> None:
        """Processes are counted: in a container their ids are not the ones that the kit knows."""
        if not (state := self._uuid and self._host.gpu_state(self._uuid)):
            return
        self._strangers = max(self._strangers, state.processes - own_processes)
        if own_processes:
            self._throttles.append(state.throttles)
            self._clocks_mhz += [state.clock_mhz] if state.clock_mhz else []
        else:  # a desktop, or another container, shows only here
            self._stranger_bytes = max(self._stranger_bytes, state.used_bytes or 0)

    def findings(self) -> list[Finding]:
        found = []
        if self._is_unknown:
            message = "The driver does not report on this GPU, so throttling and sharing go unseen."
            found.append(Finding("check-skipped", message, "warn"))
        if causes := [
            name for bit, name in _REASONS.items() if any(t & bit for t in self._throttles)
        ]:
            clocks = self._clocks_mhz
            span = f", and ran at {min(clocks)} to {max(clocks)} MHz" if clocks else ""
            message = (
                f"The GPU was throttled by {' and '.join(causes)}{span}. All files met that "
                "alike, but the server may rank them otherwise. Let it cool, and compare again."
            )
            found.append(Finding("gpu-throttled", message, "warn"))
        if self._strangers or self._stranger_bytes > _STRANGER_BYTES:
            who = "Another process" if self._strangers < 2 else f"{self._strangers} other processes"
            held = f", with {self._stranger_bytes >> 20:,} MiB" if self._stranger_bytes else ""
            message = (
                f"{who} had this GPU open{held}. Any work there disturbs the times: "
                "see `nvidia-smi`, or choose another GPU with --device."
            )
            found.append(Finding("gpu-shared", message, "warn"))
        return found
