"""Putting the core's faults into words."""

import math
import re
from dataclasses import dataclass, replace

from popcorn_kit.emulator import abi
from popcorn_kit.emulator.abi import Cause
from popcorn_kit.emulator.allocations import DEVICE_BIT, Region
from popcorn_kit.emulator.kernels import Kernel
from popcorn_kit.emulator.limits import LaunchConfig
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY, TOO_MUCH_WORK
from popcorn_kit.model.protocol import Symptom

_NEAR_BYTES = 1 << 20
_BARRIER_ADVICE = "Every thread that has not exited must reach the same one."


def not_emulated(what: str) -> Symptom:
    message = f"The emulator lacks {what}, so the results are unchecked. Check them on a GPU."
    return Symptom("needs-gpu", message)


def too_much_work() -> Symptom:
    return Symptom(TOO_MUCH_WORK, "")


def too_little_memory() -> Symptom:
    return Symptom(TOO_LITTLE_MEMORY, "")


@dataclass(frozen=True)
class FaultReport:
    fault: abi.Fault
    kernel: Kernel
    config: LaunchConfig

    def symptom(self) -> Symptom:
        fault, kernel = self.fault, self.kernel
        if fault.cause == Cause.TOO_LARGE:
            return too_much_work()
        if fault.cause == Cause.NO_MEMORY:
            return not_emulated("the memory for this launch")
        lines = (
            kernel.source_lines[each.op] for each in (fault.actor, fault.other) if each.is_known
        )
        return replace(self._described(), lines=tuple(filter(None, lines)))

    def _described(self) -> Symptom:
        fault, who, what = self.fault, self._subject(), self._instruction(self.fault.actor)
        text, other = fault.text.decode(errors="replace"), self._thread(fault.other)
        match fault.cause:
            case Cause.OUT_OF_BOUNDS | Cause.BLOCK_EXITED:
                code = "write-overrun" if fault.actor.kind & abi.WRITES else "read-overrun"
                access = f"{_verb(fault.actor)} {fault.size} bytes {self._place()}"
                return _hidden(code, f"{who} {access}.")
            case Cause.MISALIGNED:
                return Symptom(
                    "misaligned-access",
                    f"{who} {_verb(fault.actor)} {abi.SPACES[fault.space]} memory at an address "
                    f"that must be a multiple of {fault.size}, and is "
                    f"{fault.address % fault.size} above one.",
                )
            case Cause.RACE:
                is_async = fault.actor.is_async or fault.other.is_async
                remedy = "Wait for it first" if is_async else f"Put {self._barrier()} between them"
                return _hidden(
                    "race",
                    f"{who} {_verb(fault.actor)} {self._shared_byte()}, which {other} "
                    f"{_verb(fault.other)}, and nothing orders the two. {remedy}.",
                )
            case Cause.UNWRITTEN_SHARED:
                message = f"{who} {_verb(fault.actor)} {self._shared_byte()} before any write"
                return Symptom("uninitialised-read", f"{message}, and the result depends on that.")
            case Cause.UNDEFINED_SHUFFLE:
                message = f"{who} shuffles from a lane that has exited or is not in the mask"
                return Symptom("divergent-barrier", f"{message}, and the result depends on that.")
            case Cause.DIFFERENT_BARRIERS:
                message = f"{who} waits at one barrier, and {other} at another. {_BARRIER_ADVICE}"
                return _hidden("divergent-barrier", message)
            case Cause.BYPASSED:
                message = f"{who} waits at {what}, but {other} goes past it. {_BARRIER_ADVICE}"
                return _hidden("divergent-barrier", message)
            case Cause.PARTIAL_WARP:
                return _hidden("divergent-barrier", f"{who} runs {what} without its whole warp.")
            case Cause.NOT_A_MEMBER:
                return _hidden("divergent-barrier", f"{who} runs {what} with a mask that omits it.")
            case Cause.BLOCKED if fault.other.is_known:
                elsewhere = f"{other} waits at {self._instruction(fault.other)}"
                message = f"{who} waits at {what} and {elsewhere}, so neither can go on."
                return _hidden("divergent-barrier", message)
            case Cause.BLOCKED:
                return Symptom("deadlock", f"{who} waits at {what} for threads that never come.")
            case Cause.SPINNING:
                return Symptom(
                    "deadlock",
                    f"{who} loops for ever: no thread that can run changes what it waits for. "
                    "Only the blocks that fit the GPU at once can wait for each other.",
                )
            case Cause.BAD_MBARRIER:
                has_excess = fault.actor.kind == abi.ATOMIC
                state = "expects fewer arrivals" if has_excess else "was never initialised"
                return Symptom("cuda-error", f"{who} uses an mbarrier that {state}.")
            case Cause.TRAP:
                how = f"fails the assertion `{text}`" if text else f"traps at {what}"
                return Symptom("cuda-error", f"{who} {how}.")
            case Cause.STALLED:
                return Symptom(
                    "needs-gpu",
                    f"{who} is still running at the emulator's limit of instructions. Its loop is "
                    "endless, or too long for a CPU. Check it on a GPU.",
                )
        return not_emulated(text)

    def _subject(self) -> str:
        block = _coordinates(tuple(self.fault.block), self.config.grid)
        kernel = readable_name(self.kernel.name)
        return f"In block {block} of {kernel}, {self._thread(self.fault.actor)}"

    def _thread(self, actor: abi.Actor) -> str:
        if actor.thread == abi.NO_THREAD:
            return "a bulk copy"
        x, y, _ = shape = self.config.block
        index = actor.thread % x, actor.thread // x % y, actor.thread // (x * y)
        thread = f"thread {_coordinates(index, shape)}"
        return (
            f"the asynchronous {self._instruction(actor)} of {thread}" if actor.is_async else thread
        )

    def _instruction(self, actor: abi.Actor) -> str:
        opcode = self.kernel.program.ops[actor.op].opcode
        named = re.match(r"bar\.warp\.sync|barrier\.cluster|bar\w*\.\w+|cp\.async|\w+", opcode)
        return f"`{named[0] if named else opcode}`"

    def _barrier(self) -> str:
        is_one_warp = self.fault.actor.thread // 32 == self.fault.other.thread // 32
        is_whole_block = math.prod(self.config.block) <= 32
        return (
            "__syncwarp()"
            if is_whole_block
            else "__syncthreads()" + " or __syncwarp()" * is_one_warp
        )

    def _nearest_shared(self) -> Region:
        program, address = self.kernel.program, self.fault.address
        regions = [
            Region(start, size, f"shared `{readable_name(name)}`")
            for name, start, size in program.shared
        ]
        if self.config.shared_bytes or address >= program.dynamic_shared_start or not regions:
            start, size = program.dynamic_shared_start, self.config.shared_bytes
            regions.append(Region(start, size, "the dynamic shared memory"))
        return min(regions, key=lambda each: max(each.start - address, address + 1 - each.end))

    def _shared_byte(self) -> str:
        region = self._nearest_shared()
        return f"byte {self.fault.address - region.start:,} of {region.name}"

    def _place(self) -> str:
        fault, space = self.fault, abi.SPACES[self.fault.space]
        if fault.cause == Cause.BLOCK_EXITED:
            return "in the shared memory of a block that has exited. End with a cluster barrier"
        if space not in ("shared", "global"):
            return f"outside its {space} memory. Check the indices of its arrays"
        is_shared = space == "shared"
        region = (
            self._nearest_shared()
            if is_shared
            else self.kernel.module.memory.nearest(fault.address)
        )
        if region and (
            is_shared or region.start - _NEAR_BYTES < fault.address < region.end + _NEAR_BYTES
        ):
            offset = fault.address - region.start
            return f"at offset {offset:,} of {region.name}, which has {region.size:,} bytes"
        if fault.address > _NEAR_BYTES and not fault.address & DEVICE_BIT:
            return "that are not on the GPU. Look for a tensor left on the host"
        return f"at {fault.address:#x}, in no allocation. Look for a wild index or a freed tensor"


def _hidden(code: str, message: str) -> Symptom:
    return Symptom(code, message, may_pass_on_server=True)


def _verb(actor: abi.Actor) -> str:
    if actor.kind == abi.ATOMIC:
        return "atomically updates"
    return "reads" if actor.kind in (0, 2) else "writes"


def _coordinates(index: tuple[int, ...], shape: tuple[int, ...]) -> str:
    rank = max((axis + 1 for axis, size in enumerate(shape) if size > 1), default=1)
    return str(index[0]) if rank == 1 else str(index[:rank])


def readable_name(symbol: str) -> str:
    """A function's or a shared variable's own name within its mangled one."""
    if local := re.fullmatch(r"_ZZ.*E(\d+)([A-Za-z_]\w*)", symbol):
        return local[2][: int(local[1])]
    if not (prefix := re.match(r"_ZL?(N?)K?", symbol)):
        return symbol
    name, at = symbol, prefix.end()
    while length := re.compile(r"L?(\d+)").match(symbol, at):
        at = length.end() + int(length[1])
        name = symbol[length.end() : at]
        if not prefix[1]:
            break
    return name
