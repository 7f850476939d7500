"""Where threads can go next, and which statements a branch decides."""

from collections.abc import Iterator, Sequence

from popcorn_kit.emulator.ptx.syntax import Number, Statement

_ENDS = ("exit", "trap", "unsupported", "__assertfail")


def successors(statements: Sequence[Statement], index: int) -> list[int]:
    """Where a thread goes next. The number of statements stands for the kernel's end."""
    statement = statements[index]
    following = [index + 1] if statement.guard else []
    if statement.opcode == "bra":
        (target,) = statement.operands
        assert isinstance(target, Number)
        return [target.value, *following]
    return [len(statements), *following] if statement.opcode in _ENDS else [index + 1]


def post_dominators(statements: Sequence[Statement]) -> list[int]:
    """For each statement, a bit for every other that all its paths to the end go through."""
    count = len(statements)
    found = [-1] * count + [0]
    has_changed = True
    while has_changed:
        has_changed = False
        for index in reversed(range(count)):
            common = -1
            for successor in successors(statements, index):
                common &= found[successor] | 1 << successor
            has_changed |= common != found[index]
            found[index] = common
    return [max(each, 0) for each in found]  # negative: it never reaches the end


def controlled_by(statements: Sequence[Statement], branch: int, joins: int) -> Iterator[int]:
    """The statements between a branch and the point where its paths meet again."""
    seen, pending = set(), successors(statements, branch)
    while pending:
        index = pending.pop()
        if index not in seen and index < len(statements) and not joins >> index & 1:
            seen.add(index)
            yield index
            pending += successors(statements, index)
