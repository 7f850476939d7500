"""The staged problem: its inputs, its reference and its contract."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import torch

from popcorn_kit.base.cuda.memory_errors import ran_out_of_memory
from popcorn_kit.emulator.budget import Budget
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import CaseInfo, Contract, Described, Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.device import ON_GPU
from popcorn_kit.worker.diff.compare import Tolerance, compare, form_faults
from popcorn_kit.worker.emulation.calls import dry_run
from popcorn_kit.worker.poison import HUGE, as_bytes
from popcorn_kit.worker.pytrees import Data, clone, features, members, summary, tensors
from popcorn_kit.worker.reference.staged import staged, staged_modules
from popcorn_kit.worker.reference.torch_flags import TorchFlags

T = TypeVar("T")
Tensors = tuple[torch.Tensor, ...]
Checker = Callable[[Data, object], object]
_MAX_REPORT = 1000
_DRY_RUN_WORK = 10**8  # done for real, so that a small case avoids torch's meta kernels


@dataclass(frozen=True)
class Judgement:
    """How a result differs from the reference's, and whether that makes it wrong."""

    difference: Difference | None
    complaint: str | None = None  # the checker's error message, if the checker decided
    tolerated: Difference | None = None  # with the wrong elements of a result that it accepts

    @property
    def is_wrong(self) -> bool:
        return self.complaint is not None or bool(self.difference and self.difference.wrong)


class CheckerAnswer(NamedTuple):
    complaint: str | None  # its error message, or None if it accepts
    report: str = ""  # what it says on accepting, such as a residual

    @classmethod
    def of(cls, answer: object) -> "CheckerAnswer":
        if isinstance(answer, tuple | list) and len(answer) == 2:
            is_right, text = answer
            return cls(None, str(text or "")[:_MAX_REPORT]) if is_right else cls(str(text))
        if isinstance(answer, bool):
            return cls(None if answer else "The checker refuses the result.")
        return cls(str(answer) if answer else None)  # older checkers return only an error message


class Reference:
    """The code of a problem in the kit's layout, which states its contract."""

    has_contract = True
    compares_elements = True  # whether a result is judged element by element
    shortcuts_taken = 0  # how often a call has been quicker than the problem's own code
    measured_input: tuple[Spec, Data] | None = None  # of the latest `measure`, so it can be kept
    clears_buffers = False  # whether a submission may count on zeros in its output buffers
    keeps_strides = False  # whether it gets inputs that are slices or broadcasts as they are
    # Whether a time is the span of a call's work on every stream, so that none need be joined.
    has_profilers_clock = False
    is_exact = False  # whether no rounding takes place, even if the checker allows for some
    result_dtype: torch.dtype | None = None  # if the reference computes in another dtype
    watched_by_evaluator = ""  # the function whose replacement the site's evaluator notices

    def __init__(self) -> None:
        self.task, self.inputs, self.module = map(staged, ("task", "inputs", "reference"))
        self.is_exact = getattr(self.task, "IS_EXACT", False)
        self.result_dtype = getattr(self.task, "RESULT_DTYPE", None)
        self.tolerance: Tolerance = (0, 0) if self.is_exact else (self.task.RTOL, self.task.ATOL)
        self.modules = staged_modules()
        self.flags = TorchFlags()

    def running(self) -> AbstractContextManager[object]:
        """A context for the problem's own code, with torch's original flags."""
        return self.flags.restored()

    def contract(self) -> Contract:
        edge_cases = {label: tuple(specs) for label, specs in self.inputs.edge_cases().items()}
        task, fills = self.task, tuple(self.inputs.FILLS)
        return Contract(*self.tolerance, task.LEGAL, task.SHAPE_STEPS, fills, edge_cases)

    def inspect(self, spec: Spec) -> CaseInfo:
        try:
            read, written = self.task.traffic(spec)
            return CaseInfo(spec, self.task.is_legal(spec), read, written, self.task.flops(spec))
        except ArithmeticError:  # a stride of 0, say
            return CaseInfo(spec, False, 0, 0, 0)

    def measure(self, spec: Spec) -> CaseInfo:
        """Size a case by running the problem's code. Without a GPU that is a dry run."""
        with nullcontext(Budget()) if ON_GPU else dry_run(_DRY_RUN_WORK) as budget:
            try:
                self.measured_input = None
                data, seconds = timed(lambda: self.generate(spec))
                generator_work = budget.work
                case = self._sized(spec, data, seconds)
            except Exception as error:
                return self._unsized(spec, error, budget)
        if ON_GPU:
            return case
        work = budget.work + case.checking_work
        if not self.compares_elements:  # such a checker multiplies the factors out, or the like
            work += 2 * (budget.work - generator_work)
        return replace(case, work=work, peak_bytes=budget.peak_bytes)

    def _sized(self, spec: Spec, data: Data, generator_seconds: float) -> CaseInfo:
        self.expected(data)
        return self.inspect(spec)

    def _unsized(self, spec: Spec, error: Exception, budget: Budget) -> CaseInfo:
        case = self.inspect(spec)
        if ran_out_of_memory(error):
            return replace(case, is_out_of_memory=True)
        if budget.is_guessing or budget.is_used_up:  # placeholder values may have caused it
            return replace(case, work=math.inf)
        return replace(case, legal=case.legal and self.has_contract, work=budget.work)

    def describe(self, spec: Spec) -> Described:
        data = self.generate(spec)
        return described(data, self.expected(data), self.tolerance_for(data))

    def check_reference(self, spec: Spec) -> Described:
        """Check the reference like a submission. If it fails, no verdict would mean anything."""
        data = self.generate(spec)
        answer = self._answer(data)
        if complaint := self.complaint(clone(data, self.keeps_strides), answer):
            raise ValueError(
                f"its checker rejects the reference's own result. Is the reference random? "
                f"{complaint[:300]}"
            )
        self.require_layout(data, answer)
        return described(data, self._as_expected(answer), self.tolerance_for(data))

    def require_layout(self, data: Data, answer: object) -> None:
        """Raise unless the input starts with a tensor and its last item is an output buffer."""
        if isinstance(data, tuple | list) and isinstance(data[0], torch.Tensor):
            poisoned = clone(data)
            if isinstance(poisoned[-1], torch.Tensor):
                as_bytes(poisoned[-1]).fill_(HUGE)
            if self.complaint(poisoned, answer) is None:
                return
        raise ValueError(
            "generate_input must return a tuple that starts with a tensor and ends in an output "
            "buffer, which the reference does not read. Add one from torch.empty"
        )

    def generate(self, spec: Spec) -> Data:
        arguments = {key: value for key, value in spec.items() if key != "fill"}
        with self.running():
            data = self.module.generate_input(**arguments)
            if "fill" in spec:
                torch.manual_seed(int(spec["seed"]) % 2**63)  # a fill may draw random values
                for index in getattr(self.inputs, "FILLED", (0,)):
                    self.inputs.FILLS[spec["fill"]](data[index])
        return data

    def generate_for_evaluator(self, spec: Spec, generate: Callable[[], Data]) -> Data:
        """The input that an evaluator is about to make for this case, by calling `generate`."""
        return generate()

    def check_for_evaluator(self, checker: Checker, data: Data, result: object) -> object:
        return checker(data, result)

    def buffers(self, data: Data) -> set[int]:
        """The indices of the input's leaves that are uninitialised output buffers."""
        return {len(data) - 1}

    def leaf_names(self, data: Data) -> dict[int, str]:
        """What messages call the input's leaves, where that is not `input 2`."""
        return dict.fromkeys(self.buffers(data), "the output buffer")

    def expected(self, data: Data) -> Tensors:
        return self._as_expected(self._answer(data))

    def _as_expected(self, answer: object) -> Tensors:
        """The tensors of the reference's result, without an autograd graph to hold memory."""
        found = tuple(each.detach() for each in tensors(answer))
        return tuple(each.to(self.result_dtype) for each in found) if self.result_dtype else found

    def _answer(self, data: Data) -> object:
        """The reference's result, from a copy of `data`, since it may write to the buffer."""
        with self.running():
            return self.module.ref_kernel(clone(data))

    def known_form(self, data: Data) -> Tensors | None:
        """Tensors with the shapes, dtypes and devices of `expected`, if those are known already."""
        return None

    def tolerance_for(self, data: Data) -> Tolerance | None:
        for_input = getattr(self.task, "tolerance", None)
        return for_input(data) if for_input else self.tolerance

    def tighter_tolerance(self, data: Data) -> tuple[float, float, str] | None:
        """The rtol, atol and name of a second tolerance, beyond which a result gets a warning."""
        for_input = getattr(self.task, "tighter_tolerance", None) if self.has_contract else None
        return for_input(data) if for_input else None

    def shown_tolerance(self, data: Data) -> Tolerance:
        """The tolerance for showing elements as wrong. If none is known, it allows rounding."""
        return self.tolerance_for(data) or (1e-3, 1e-5)

    def form_faults(self, result: object, expected: Tensors) -> tuple[Symptom, ...]:
        return tuple(form_faults(result, expected, getattr(self.task, "OTHER_DTYPES", ())))

    def difference(self, data: Data, result: object, expected: Tensors) -> Difference | None:
        found = compare(tensors(result), expected, self.shown_tolerance(data))
        return replace(found, is_rounding=None) if self.is_exact else found

    def judge(self, data: Data, result: object, expected: Callable[[], Tensors]) -> Judgement:
        """Judge the values of a result that has passed `form_faults`."""
        return Judgement(self.difference(data, result, expected()))

    def judge_changes(self, data: Data, changes: dict[int, Symptom]) -> list[Symptom]:
        """The symptoms to report for the inputs that a call changed, given by leaf index."""
        return list(changes.values())

    def complaint(self, private_data: Data, result: object) -> str | None:
        return self.checked(private_data, result).complaint

    def checked(self, private_data: Data, result: object) -> CheckerAnswer:
        """Run the checker. It may write to `private_data`."""
        try:
            answer = self._run_checker(private_data, result)
        except Exception as error:
            if ran_out_of_memory(error) and not self._exhausts_memory(private_data, result):
                raise
            reason = f"{type(error).__name__}: {error}"
            return CheckerAnswer(f"The checker cannot read the result ({reason}).")
        return CheckerAnswer.of(answer)

    def _run_checker(self, private_data: Data, result: object) -> object:
        with self.running():
            return self.module.check_implementation(private_data, result)

    def _exhausts_memory(self, data: Data, result: object) -> bool:
        """Whether the checker runs out of memory on this result, but not on the reference's."""
        with suppress(Exception):
            self._run_checker(clone(data), self._answer(data))
            try:
                self._run_checker(clone(data), result)
            except Exception as error:
                return ran_out_of_memory(error)
        return False


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result, and the seconds until the GPU has finished it too."""
    started, result = device.seconds(), work()
    device.synchronize()
    return result, device.seconds() - started


def described(data: Data, expected: Tensors, tolerance: Tolerance | None) -> Described:
    inputs, outputs = tuple(map(summary, members(data))), tuple(map(summary, expected))
    return Described(inputs, outputs, tolerance, features(data))
