"""Telling a file's own time from the time for which the GPU waited for the host.

A board queues a start event, calls the file, and queues an end event. If the GPU reaches the start
event before the host has queued the call, its wait is timed too. A *held* sample has no such wait,
since the GPU is kept busy until the whole call is queued. So held samples give the kernel's time.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from popcorn_kit.model.stats import interquartile_mean, standard_error

# A sample has waited if it exceeds the kernel's time by the larger of these.
_LEAST_WAIT_US, _LEAST_WAIT_SHARE = 0.5, 0.03
# At one pace of the host, the same Python's time in two processes differs by up to this share.
_PYTHON_NOISE = 0.25
_LEAST_PACE_SPREAD = 0.02


@dataclass(frozen=True)
class HostSample:
    """What the host did during one sample."""

    call_us: float  # from the start event to the end event, on the host's clock
    pace_us: float  # the timer's own steps before that, which are the same work for every file
    is_late: bool  # whether the GPU had reached the start event when the end event was queued


@dataclass(frozen=True)
class HeldSample:
    us: float
    is_late: bool  # the call outlasted the hold, as one does that waits for the GPU


@dataclass(frozen=True)
class HostLog:
    samples: tuple[HostSample, ...] = ()  # one for each of the board's samples
    held: tuple[HeldSample, ...] = ()


@dataclass(frozen=True)
class OwnTime:
    """A case's time without the host's delays, and what is needed to compare it with another."""

    kernel_us: float  # without any wait for the host
    error_us: float  # the standard error of that
    wait_us: float = 0  # the usual wait, which either the file's Python or a slow host causes
    call_us: float = 0  # the usual time of a call on the host
    pace_us: float = 0  # 0 if unknown
    # How much of `kernel_us` may be Python. No hold hides what follows a wait for the GPU.
    exposed_us: float = 0


@dataclass(frozen=True)
class Samples:
    """A case's samples by the board's clock, and the host's part in them if that is known."""

    times_us: tuple[float, ...] = ()
    host: HostLog | None = None

    def __add__(self, other: "Samples") -> "Samples":
        host = None if self.times_us else other.host
        if self.host and other.host:
            host = HostLog(self.host.samples + other.host.samples, self.host.held + other.host.held)
        return Samples(self.times_us + other.times_us, host)

    def waits_us(self) -> tuple[float, ...]:
        """How long the GPU waited for the host in each sample."""
        if self.host is None:
            return (0.0,) * len(self.times_us)
        kernel_us = statistics.median(self._unhindered_us(self.host))
        least_us = max(_LEAST_WAIT_US, _LEAST_WAIT_SHARE * kernel_us)
        return tuple(
            min(us - kernel_us, each.call_us) if each.is_late and us - kernel_us > least_us else 0.0
            for us, each in zip(self.times_us, self.host.samples, strict=True)
        )

    def mean(self) -> OwnTime:
        """The file's own time by the mean, which is what a score takes."""
        return self._own(statistics.fmean(self._net_us()))

    def typical(self) -> OwnTime:
        """The file's own time without rare slow calls, which is what `compare` and `tune` take."""
        return self._own(interquartile_mean(self._net_us()))

    def best(self) -> OwnTime:
        """The file's own time at its best, which is all that a few samples can tell."""
        return replace(self._own(min(self._net_us())), wait_us=min(self.waits_us()))

    def _net_us(self) -> list[float]:
        return [us - wait for us, wait in zip(self.times_us, self.waits_us(), strict=True)]

    def _unhindered_us(self, host: HostLog) -> list[float]:
        """The times in which the GPU cannot have waited, or else the least of all."""
        pairs = zip(self.times_us, host.samples, strict=True)
        ahead = [us for us, each in pairs if not each.is_late]
        ahead += [each.us for each in host.held if not each.is_late]
        return ahead or [min((*self.times_us, *(each.us for each in host.held)))]

    def _own(self, kernel_us: float) -> OwnTime:
        if (host := self.host) is None:
            return OwnTime(kernel_us, _error(self.times_us))
        paces = [each.pace_us for each in host.samples]
        pace_us, exposed_us = statistics.median(paces), 0.0
        if all(each.is_late for each in host.samples) and all(each.is_late for each in host.held):
            # Python's time scatters as the host's pace does, and a kernel's hardly at all.
            pace_spread = max(_spread(paces) / pace_us, _LEAST_PACE_SPREAD)
            exposed_us = min(kernel_us, 2 * _spread(self.times_us) / pace_spread)
        return OwnTime(
            kernel_us,
            max(_error(self._net_us()), _error(self._unhindered_us(host))),
            statistics.median(self.waits_us()),
            statistics.median(each.call_us for each in host.samples),
            pace_us,
            exposed_us,
        )


def on_one_host(times: Sequence[OwnTime]) -> list[float]:
    """Return the times without any difference between them that the host may have made.

    All get the shortest usual wait. One waits longer only by as much as its Python takes longer
    at the same pace.
    """
    if plain := next((each.kernel_us for each in times if not each.pace_us), None):
        # A time without the host's figures may include a wait, so the others' waits may count too.
        return [min(max(plain, t.kernel_us), t.kernel_us + t.wait_us) for t in times]
    least = min(times, key=lambda each: each.wait_us)
    pace_us, shortest_us = min(t.pace_us for t in times), min(t.kernel_us for t in times)
    allowed_us = least.call_us * pace_us / least.pace_us * (1 + _PYTHON_NOISE)

    def adjusted(own: OwnTime) -> float:
        speed = pace_us / own.pace_us
        kernel_us = own.kernel_us - own.exposed_us * (1 - speed / (1 + _PYTHON_NOISE))
        more_python_us = max(own.call_us * speed - allowed_us, 0)
        return max(kernel_us, shortest_us) + min(own.wait_us, least.wait_us + more_python_us)

    return list(map(adjusted, times))


def _error(values: Sequence[float]) -> float:
    return standard_error(values) if len(values) > 1 else 0


def _spread(values: Sequence[float]) -> float:
    """The interquartile range."""
    if len(values) < 2:
        return 0
    low, _, high = statistics.quantiles(values, method="inclusive")
    return high - low
