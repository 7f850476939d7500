"""Finding the instructions by which the blocks of a launch affect each other."""

from collections import Counter
from collections.abc import Sequence

from popcorn_kit.emulator.ptx.syntax import Statement, register_keys

_STRONG = {"volatile", "relaxed", "acquire"}


def communicates(statements: Sequence[Statement]) -> bool:
    """Whether a block can see what another has done so far, and so wait for it."""
    uses = Counter(key for each in statements for key in register_keys(each.operands))

    def observes(statement: Statement) -> bool:
        name, *modifiers = statement.opcode.split(".")
        if name == "atom" and is_global_atomic(statement):
            return any(uses[key] > 1 for key in register_keys(statement.operands[:1]))
        if name in ("membar", "fence"):  # a loop around one reads its flag again
            return not {"gl", "gpu", "sys"}.isdisjoint(modifiers)
        return name == "ld" and _may_be_global(statement) and not _STRONG.isdisjoint(modifiers)

    return any(map(observes, statements))


def is_global_atomic(statement: Statement) -> bool:
    return statement.opcode.startswith(("atom.", "red.")) and _may_be_global(statement)


def _may_be_global(statement: Statement) -> bool:
    return ".shared" not in statement.opcode and ".local" not in statement.opcode
