"""Finding out how many outputs an evaluator keeps before it checks the first."""

import weakref
from collections.abc import Callable
from typing import Any

import torch


class FirstCheck(BaseException):
    """Ends the evaluator's function. It is not an Exception, as evaluators catch those."""


class OutputCounter:
    """Stands in for the generator, the kernel and the checker.

    Each output holds its call's number, and the next call negates it. So the checker sees a
    negative number only if the evaluator kept the output itself, and not a copy.
    """

    def __init__(self) -> None:
        self.kept = 1
        self.frees_inputs = False  # whether an input is gone by the time of the next call
        self._latest_input: Callable[[], object] = lambda: self
        self._cases: list[object] = []
        self._outputs: list[torch.Tensor] = []

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {"generate_input": self._generate, "check_implementation": self._check}

    def kernel(self, data: object) -> torch.Tensor:
        self.frees_inputs, self._latest_input = self._latest_input() is None, weakref.ref(data)
        for latest in self._outputs[-1:]:
            latest.neg_()
        self._outputs.append(torch.tensor(len(self._outputs) + 1))
        return self._outputs[-1]

    def _generate(self, *arguments: object, **options: object) -> torch.Tensor:
        self._cases.append((arguments, options))
        return torch.tensor(len(self._cases))

    def _check(self, data: object, output: torch.Tensor) -> None:
        # Equal inputs may share an output.
        if int(output) < 0 and any(each != self._cases[0] for each in self._cases):
            self.kept = len(self._outputs) - abs(int(output)) + 1
        raise FirstCheck
