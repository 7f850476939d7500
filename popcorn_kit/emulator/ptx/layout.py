"""Ordering a kernel's code so that diverged lanes meet again.

The core always runs the lanes that are furthest behind. They catch up with the others at the
earliest point if every block follows its predecessors, each loop is in one piece, and a loop has
a single branch back, at its end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from popcorn_kit.emulator.ptx.syntax import (
    Label,
    Name,
    Number,
    Register,
    Statement,
    UnsupportedError,
)

_LAST_STATEMENTS = ("exit", "trap", "unsupported")


@dataclass(eq=False)
class _Block:
    body: list[Statement] = field(default_factory=list)
    branch: Statement | None = None
    taken: "_Block | None" = None  # where a conditional branch goes
    following: "_Block | None" = None
    loops: tuple[int, ...] = ()  # the ranks of the headers around it, outermost first
    rank: float = 0

    @property
    def successors(self) -> list["_Block"]:
        return [each for each in (self.taken, self.following) if each]


def lay_out(statements: Sequence[Statement | Label]) -> list[Statement]:
    """The reachable statements in that order. A branch's operand is its target's index."""
    blocks = _reverse_postorder(_blocks(statements))
    blocks += _mark_loops(blocks)
    blocks.sort(key=lambda block: (*block.loops, block.rank))
    code: list[Statement] = []
    starts, branches = {}, []

    def branch(like: Statement, target: _Block, guard: Register | None) -> None:
        branches.append((len(code), target))
        code.append(Statement("bra", (), guard, like.origin))

    for block, next_block in zip(blocks, [*blocks[1:], None], strict=True):
        starts[block] = len(code)
        code += block.body
        last = block.branch or (code[-1] if code else Statement("bra"))
        taken, following = block.taken, block.following
        if taken and following:
            guard = last.guard
            assert isinstance(guard, Register)
            if taken is next_block:
                taken, following = following, taken
                guard = guard._replace(negated=not guard.negated)
            branch(last, taken, guard)
        if following and following is not next_block:
            branch(last, following, None)
    for index, target in branches:
        code[index] = code[index]._replace(operands=(Number(starts[target]),))
    return code


def _blocks(statements: Sequence[Statement | Label]) -> _Block:
    """Split the code into basic blocks, and return the first."""
    labelled = {each.name: _Block() for each in statements if isinstance(each, Label)}
    first = block = _Block()
    for statement in statements:
        if isinstance(statement, Label):
            block.following = labelled[statement.name]
            block = block.following
        elif statement.opcode in ("bra", "bra.uni"):
            match statement.operands:
                case (Name(label),) if label in labelled:
                    block.branch, rest = statement, _Block()
                case _:
                    raise UnsupportedError("a branch to an unknown label")
            if statement.guard:
                block.taken, block.following = labelled[label], rest
            else:
                block.following = labelled[label]
            block = rest
        else:
            block.body.append(statement)
            if statement.opcode in _LAST_STATEMENTS and not statement.guard:
                block = _Block()
    return first


def _reverse_postorder(first: _Block) -> list[_Block]:
    """The reachable blocks in reverse postorder, each with its index as its rank."""
    order, seen, stack = [], {first}, [(first, iter(first.successors))]
    while stack:
        block, successors = stack[-1]
        if unseen := next((each for each in successors if each not in seen), None):
            seen.add(unseen)
            stack.append((unseen, iter(unseen.successors)))
        else:
            order.append(block)
            stack.pop()
    order.reverse()
    for rank, block in enumerate(order):
        block.rank = rank
    return order


def _mark_loops(blocks: list[_Block]) -> list[_Block]:
    """Give each block its loops. Return the new blocks that take a loop's branches back."""
    predecessors: dict[_Block, list[_Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    latches = []
    for rank, header in enumerate(blocks):
        ends = [each for each in predecessors[header] if each.rank >= rank]
        if not ends:
            continue
        body, pending = {header}, list(ends)
        while pending:
            if (block := pending.pop()) not in body and block.rank > rank:
                body.add(block)
                pending += predecessors[block]
        for block in body:
            block.loops += (rank,)
        if len(ends) > 1:
            latch = _Block(
                branch=ends[-1].branch, following=header, loops=header.loops, rank=math.inf
            )
            latches.append(latch)
            for end in ends:
                end.taken = latch if end.taken is header else end.taken
                end.following = latch if end.following is header else end.following
    return latches
