"""The order among the work on a GPU's streams, and the races where there is none.

Work runs when it is submitted. Each stream has a vector clock of what a GPU would have waited for.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import count
from typing import NamedTuple, TypeAlias

from popcorn_kit.emulator.allocations import Allocations, Region
from popcorn_kit.emulator.work import Use, Work

Stream: TypeAlias = Hashable  # a handle, or a branch of a graph
Clock: TypeAlias = dict[Stream, int]  # how much of each stream's work is complete
DEFAULT, HOST = 0, "the host"
_LEGACY, _PER_THREAD = 1, 2  # handles that CUDA reserves
_SMALL_POOL_BYTES = 1 << 20  # torch's allocator keeps smaller blocks apart from larger ones


class Done(NamedTuple):
    """A use of memory that the host has not waited for."""

    stream: Stream
    position: int
    work: Work
    use: Use
    is_of_freed_tensor: bool = False


class Race(NamedTuple):
    later: Done
    earlier: Done
    region: Region


class Streams:
    def __init__(self, memory: Allocations) -> None:
        self.may_overlap = False  # until then, nothing needs to be recorded
        self._memory, self._handles = memory, count(_PER_THREAD + 1)
        self._blocking: set[Stream] = {_PER_THREAD}  # these take turns with the default stream
        self._clocks: dict[Stream, Clock] = defaultdict(dict)
        self._events: dict[Hashable, Clock] = {}
        self._before_early_start: Clock = {}  # what a programmatic dependent launch follows
        self._done: dict[int, dict[Stream, list[Done]]] = {}  # by the region's start
        self._homes: dict[int, Stream] = {}  # the streams that torch allocated them on
        self._freed: dict[Stream, list[tuple[int, list[Done]]]] = defaultdict(list)

    def new_handle(self) -> int:
        return next(self._handles)

    def create(self, is_blocking: bool) -> int:
        self.may_overlap, handle = True, self.new_handle()
        self._blocking.update([handle] * is_blocking)
        return handle

    def record(self, event: Hashable, stream: Stream) -> None:
        self._events[event] = dict(self._clock(stream))

    def wait_for_event(self, stream: Stream, event: Hashable) -> None:
        _join(self._clock(stream), self._events.get(event, {}))

    def wait_for_stream(self, stream: Stream, other: Stream) -> None:
        _join(self._clock(stream), self._clock(other))

    def synchronize(self) -> None:
        for each in (self._clocks, self._events, self._before_early_start, self._done, self._freed):
            each.clear()

    def _clock(self, stream: Stream) -> Clock:
        """What the stream's next work will follow."""
        stream = _named(stream)
        others = self._blocking if stream == DEFAULT else [DEFAULT] * (stream in self._blocking)
        for other in (HOST, *others):
            _join(self._clocks[stream], self._clocks.get(other, {}))
        return self._clocks[stream]

    def add(self, stream: Stream, work: Work) -> list[Race]:
        stream, clock = _named(stream), self._clock(stream)
        position, by_host = clock.get(stream, 0) + 1, self._clocks[HOST].get(stream, 0)
        early = clock | {stream: max(self._before_early_start.get(stream, 0), by_host)}
        located = [(use, self._memory.containing(use.start)) for use in work.uses]
        uses = [(Done(stream, position, work, use), region) for use, region in located if region]
        races = [
            Race(done, earlier, region)
            for done, region in uses
            for earlier in self._unordered(region.start, early if done.use.is_early else clock)
            if earlier.use.conflicts_with(done.use)
            # Without a trigger, a launch lets the next one start only when its own reads are over.
            if earlier.stream != stream or earlier.use.writes or earlier.work.triggers_next
        ]
        for done, region in uses:
            self._done.setdefault(region.start, {}).setdefault(stream, []).append(done)
        clock[stream] = position
        if not work.leaves_earlier_running:
            self._before_early_start[stream] = position - work.is_kernel
        return races

    def _unordered(self, start: int, clock: Clock) -> Iterator[Done]:
        for stream, uses in self._done.get(start, {}).items():
            for done in reversed(uses):
                if done.position <= clock.get(stream, 0):
                    break
                yield done

    def allocate(self, region: Region, stream: Stream) -> None:
        """torch may hand out any block that was freed on this stream, whatever others still do."""
        if not self.may_overlap:
            return
        self._homes[region.start], clock = stream, self._clock(stream)
        self._freed[stream] = blocks = [
            (size, uses)
            for size, uses in self._freed[stream]
            if any(each.position > clock.get(each.stream, 0) for each in uses)
        ]
        is_small = region.size <= _SMALL_POOL_BYTES
        fitting = (
            uses
            for size, uses in blocks
            if size >= region.size and is_small == (size <= _SMALL_POOL_BYTES)
        )
        for done in sorted(
            (each for uses in fitting for each in uses), key=lambda each: each.position
        ):
            use = Use(region.start, region.end, done.use.kind, done.use.line)
            inherited = done._replace(use=use, is_of_freed_tensor=True)
            self._done.setdefault(region.start, {}).setdefault(done.stream, []).append(inherited)

    def keep_until_idle(self, start: int) -> None:
        """After record_stream(), the allocator itself waits before it reuses the memory."""
        self._homes.pop(start, None)

    def free(self, region: Region) -> None:
        home = self._homes.pop(region.start, None)
        if home is not None and region.start in self._done:
            uses = [
                each
                for each in self._unordered(region.start, self._clock(home))
                if not each.is_of_freed_tensor
            ]
            self._freed[home] += [(region.size, uses)] * bool(uses)
        self._done.pop(region.start, None)


def _named(stream: Stream) -> Stream:
    return DEFAULT if stream == _LEGACY else stream


def _join(into: Clock, other: Clock) -> None:
    for stream, position in other.items():
        if position > into.get(stream, 0):
            into[stream] = position
