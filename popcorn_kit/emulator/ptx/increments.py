"""Finding the shared atomics that ptxas turns into ATOMS.POPC.INC.

That instruction serves all of a warp's lanes at one address in a single turn.
"""

from collections import Counter
from collections.abc import Sequence

from popcorn_kit.emulator.ptx.syntax import Number, Statement, register_keys

_FIRST_SM = 80
_OPERAND = {"add": 1, "inc": 0xFFFFFFFF}  # the operand that makes each operation add one


def merged_increments(statements: Sequence[Statement], sm: int) -> set[int]:
    """The indices of the statements that add one to a shared word, and never read the old value."""
    found = [index for index, each in enumerate(statements) if _adds_one(each)]
    if not found or sm < _FIRST_SM:
        return set()
    uses = Counter(key for each in statements for key in register_keys(each.operands))
    return {
        index
        for index in found
        if all(uses[key] == 1 for key in register_keys(statements[index].operands[:-2]))
    }


def _adds_one(statement: Statement) -> bool:
    name, *modifiers = statement.opcode.replace("::cta", "").split(".")
    if name not in ("atom", "red") or "shared" not in modifiers:
        return False
    amount = statement.operands[-1]
    return (
        isinstance(amount, Number)
        and not {"u32", "s32"}.isdisjoint(modifiers)
        and any(_OPERAND.get(each) == amount.value % 2**32 for each in modifiers)
    )
