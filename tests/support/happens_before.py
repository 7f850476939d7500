"""Random programs for `interpret` in races.cu, and a brute-force model of their races."""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

LOAD, STORE, ADD, SYNC_WARP, SYNC_BLOCK, SET_RELEASE, SET_RELAXED, AWAIT = range(8)
BLOCKS, WARPS, LANES = 2, 2, 4  # the other lanes only take part in barriers


class Step(NamedTuple):
    action: int
    block: int
    warp: int
    lanes: int  # a mask
    is_shared: int = 0
    cell: int = 0  # lane 0's, or the number of a flag
    stride: int = 0

    @property
    def threads(self):
        if self.action == SYNC_BLOCK:
            return list(product([self.block], range(WARPS), range(LANES)))
        return [(self.block, self.warp, lane) for lane in range(LANES) if self.lanes >> lane & 1]


class Model:
    """Keeps, for each thread, the set of all accesses that happen before its next one."""

    def __init__(self):
        self.steps, self.accesses, self.flags = [], [], []
        self.known = defaultdict(frozenset)

    def accesses_of(self, step):
        memory = step.block if step.is_shared else "global"
        return [
            (len(self.steps), thread, step.action, (memory, step.cell + thread[2] * step.stride))
            for thread in step.threads
            if step.action in (LOAD, STORE, ADD)
        ]

    def would_race(self, step):
        new = self.accesses_of(step)
        return any(
            place == other[3] and (action != other[2] or action == STORE)
            for index, (_, thread, action, place) in enumerate(new)
            for other in {*self.accesses, *new[:index]} - self.known[thread]
        )

    def add(self, step):
        for access in self.accesses_of(step):
            self.accesses.append(access)
            self.known[access[1]] |= {access}
        together = frozenset().union(*(self.known[thread] for thread in step.threads))
        if step.action in (SET_RELEASE, SET_RELAXED):
            self.flags.append(together if step.action == SET_RELEASE else frozenset())
        for thread in step.threads:
            if step.action in (SYNC_WARP, SYNC_BLOCK):
                self.known[thread] = together
            elif step.action == AWAIT:
                self.known[thread] |= self.flags[step.cell]
        self.steps.append(step)

    def random_step(self, random, action):
        where = random.randrange(BLOCKS), random.randrange(WARPS)
        one_lane, lanes = 1 << random.randrange(LANES), random.randrange(1, 1 << LANES)
        if action == AWAIT and self.flags:  # only for one that is set by now, so nothing hangs
            return Step(action, *where, lanes, cell=random.randrange(len(self.flags)))
        if action in (SET_RELEASE, SET_RELAXED, AWAIT):
            return Step(min(action, SET_RELAXED), *where, one_lane, cell=len(self.flags))
        # The cells lie on both sides of the end of one of the detector's lines.
        place = random.randrange(2), random.randrange(13, 17), random.randrange(2)
        return Step(action, *where, random.choice([one_lane, lanes]), *place)


def random_program(random, should_race):
    """Only the last step can race, so that no other race or later write hides it."""
    model = Model()
    for action in random.choices(range(8), [4, 4, 2, 2, 2, 3, 1, 5], k=random.randrange(10, 80)):
        if not model.would_race(step := model.random_step(random, action)):
            model.add(step)
    while should_race:
        step = model.random_step(random, random.choice([LOAD, STORE, ADD]))
        if model.would_race(step):
            return [*model.steps, step]
    return model.steps
