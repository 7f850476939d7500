"""Watching the host during samples, through the two events that time each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from popcorn_kit.model.host_time import HeldSample, HostLog, HostSample
from popcorn_kit.worker import device

NEEDS_NO_WARM_UP_US = 100_000  # in a call this long, first-use costs and waits are negligible
_HELD_SECONDS = 0.1  # no more held samples are started after this long
# A hold lasts this many of the first sample's calls, within these limits.
_HOLD_CALLS, _SHORTEST_HOLD_US, _LONGEST_HOLD_US = 3, 1000, 50_000


@dataclass
class _Seen:
    host: HostSample
    is_held: bool
    is_counted: bool
    elapsed_us: float = 0


class HostWatch:
    """Notes what the host does in each sample, and holds up to `held` samples after the first.

    A timer that uses `event` in place of torch's class is watched. The board's own samples get
    three readings of the host's clock, and no further work on the GPU.
    """

    def __init__(self, held: int, warms_up: bool) -> None:
        """With `warms_up`, the first sample does not count either, unless it is long."""
        self._held, self._warms_up = held, warms_up
        self.most_added = held + warms_up  # samples that do not count
        self._seen: list[_Seen] = []
        self._start: Any = None
        self._created_ns = self._started_ns = 0
        self._holds_until_s = self._hold_us = 0.0
        self._is_held = False
        # Whatever runs between the L2 clear and the end event can be timed, so it is kept short.
        watch, record, now_ns = self, device.Event.record, device.now_ns

        class Event(device.Event):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                if not watch._created_ns:
                    watch._created_ns = now_ns()
                    # Here it precedes most boards' L2 clear. After it, it can add 0.5 µs.
                    if watch._is_held:
                        device.hold(watch._hold_us)

            def record(self, stream: object = None) -> None:
                if watch._start is None:
                    watch._start, watch._started_ns = self, now_ns()
                    record(self, stream)
                else:
                    record(self, stream)
                    watch._end_sample()

            def elapsed_time(self, end: Any) -> float:
                elapsed_ms: float = super().elapsed_time(end)
                watch._note_time(elapsed_ms * 1e3)
                return elapsed_ms

        self.event = Event

    def matches(self, times_us: Sequence[float]) -> bool:
        """Whether a timer has made one time from each pair of events, as all else here assumes."""
        return len(times_us) == len(self._seen) and all(each.elapsed_us for each in self._seen)

    def counted(self, times: Sequence[float]) -> list[float]:
        """Of the times of all samples so far, those that are the board's."""
        return [time for time, seen in zip(times, self._seen, strict=True) if seen.is_counted]

    def log(self, times_us: Sequence[float], most: int | None = None) -> HostLog:
        """The host's part in the first `most` samples. A time may be a batch's over its size."""
        samples, held = [], []
        for us, seen in zip(times_us, self._seen, strict=False):
            host = seen.host
            if seen.is_held:
                held.append(HeldSample(us, host.is_late))
            elif seen.is_counted:
                call_us = host.call_us * us / seen.elapsed_us
                samples.append(HostSample(round(call_us, 3), host.pace_us, host.is_late))
        return HostLog(tuple(samples[:most]), tuple(held))

    def _end_sample(self) -> None:
        ended_ns, is_late = device.now_ns(), self._start.query()
        call_us = (ended_ns - self._started_ns) / 1e3
        pace_us = (self._started_ns - self._created_ns) / 1e3
        host = HostSample(call_us, round(pace_us, 3), is_late)
        self._seen.append(_Seen(host, self._is_held, not self._is_held))
        self._start, self._created_ns = None, 0

    def _note_time(self, elapsed_us: float) -> None:
        """Keep the latest sample's time, and decide whether to hold the next."""
        if not self._seen:
            return
        latest = self._seen[-1]
        latest.elapsed_us = elapsed_us
        if len(self._seen) == 1 and elapsed_us <= NEEDS_NO_WARM_UP_US:
            latest.is_counted = not self._warms_up
            hold_us = _HOLD_CALLS * latest.host.call_us
            self._hold_us = min(max(hold_us, _SHORTEST_HOLD_US), _LONGEST_HOLD_US)
            self._holds_until_s = device.seconds() + _HELD_SECONDS
        self._is_held = len(self._seen) <= self._held and device.seconds() < self._holds_until_s
