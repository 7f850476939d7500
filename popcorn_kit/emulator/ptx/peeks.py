"""Finding the plain loads that only prepare an atomic at the same address.

PTX calls them races, but a stale value costs only time: a compare-and-swap tries again, and
`if (x > *best) atomicMax(best, x)` makes a needless call.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from popcorn_kit.emulator.ptx.control_flow import controlled_by, post_dominators
from popcorn_kit.emulator.ptx.syntax import Address, Operand, Register, Statement, register_keys

_REPEATABLE = {"cas", "min", "max", "or", "and", "exch"}


def peeks(statements: Sequence[Statement]) -> set[int]:
    atomics = [index for index, each in enumerate(statements) if _is_repeatable_atomic(each)]
    if not atomics:
        return set()
    flow, by_place = _Flow(statements), defaultdict(list)
    for index in atomics:
        by_place[flow.place(index)].append(index)
    return {
        index
        for index, statement in enumerate(statements)
        if statement.opcode.startswith("ld.") and ".param" not in statement.opcode
        if any(flow.prepares(index, atomic) for atomic in by_place.get(flow.place(index), ()))
    }


def _is_repeatable_atomic(statement: Statement) -> bool:
    name, *modifiers = statement.opcode.split(".")
    return name in ("atom", "red") and not _REPEATABLE.isdisjoint(modifiers)


def _accesses_memory(statement: Statement) -> bool:
    return any(isinstance(each, Address) for each in statement.operands)


class _Flow:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements, self._joins = statements, post_dominators(statements)
        self._readers: dict[str, list[int]] = defaultdict(list)
        writes = Counter(key for index in range(len(statements)) for key in self._results(index))
        self._copies: dict[str, Operand] = {}
        for index, (opcode, operands, guard, _) in enumerate(statements):
            results = self._results(index)
            for key in register_keys((guard, *operands[bool(results) :])):
                self._readers[key].append(index)
            if opcode.startswith(("mov", "cvta")) and [writes[key] for key in results] == [1]:
                self._copies[results[0]] = operands[1]

    def _results(self, index: int) -> list[str]:
        first = self._statements[index].operands[:1]
        return list(register_keys(each for each in first if not isinstance(each, Address)))

    def place(self, index: int) -> Address:
        """The statement's address, whichever copy of the pointer it uses."""
        address = next(
            each for each in self._statements[index].operands if isinstance(each, Address)
        )
        base, seen = address.base, set[str]()
        while isinstance(base, Register) and base.key in self._copies.keys() - seen:
            seen.add(base.key)
            base = self._copies[base.key]
        return address._replace(base=base)

    def prepares(self, load: int, atomic: int) -> bool:
        statements = self._statements
        keys, users = self._spread(load)
        if ".cas" in statements[atomic].opcode and keys & set(
            register_keys(statements[atomic].operands[2:3])
        ):
            return True
        if any(_accesses_memory(statements[each]) for each in users - {atomic}):
            return False
        branches = (each for each in users if statements[each].opcode == "bra")
        guarded = {
            index
            for each in branches
            for index in controlled_by(statements, each, self._joins[each])
        }
        # Other effects must depend on the atomic's own result, as in a test before a test-and-set.
        is_decisive = any(self._readers[key] for key in self._results(atomic))
        writes = (
            each
            for each in guarded - {atomic}
            if statements[each].opcode.startswith(("st.", "atom.", "red."))
        )
        return atomic in guarded | users and (is_decisive or not any(True for _ in writes))

    def _spread(self, load: int) -> tuple[set[str], set[int]]:
        """The registers calculated from a load's value, and the statements that use them."""
        keys, users, pending = set(), set(), self._results(load)
        while pending:
            if (key := pending.pop()) not in keys:
                keys.add(key)
                users.update(self._readers[key])
                for index in self._readers[key]:
                    pending += (
                        [] if _accesses_memory(self._statements[index]) else self._results(index)
                    )
        return keys, users
