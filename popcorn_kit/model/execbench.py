"""SOL-ExecBench's problems and solutions, as the parent has read them for a worker."""

import math
from dataclasses import dataclass, field

from popcorn_kit.model.axes import evaluate
from popcorn_kit.model.cases import Spec

SITE = "SOL-ExecBench"
LEGAL = "those of the workloads, and perhaps other values of their axes"
REFERENCE_FILE = "_reference.py"  # the evaluator's name for it too
# The case key that tells apart workloads with the same axes. It counts from 1.
WORKLOAD_KEY = "workload"
# The format's dtypes, with their sizes in bytes. Two fp4 numbers share an element.
ITEM_BYTES = {
    **dict.fromkeys(("float64", "int64"), 8),
    **dict.fromkeys(("float32", "int32"), 4),
    **dict.fromkeys(("float16", "bfloat16", "int16"), 2),
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "float4_e2m1", "float4_e2m1fn_x2"), 1),
    **dict.fromkeys(("int8", "bool"), 1),
}


@dataclass(frozen=True)
class Operand:
    """An input or an output."""

    name: str
    dtype: str
    axes: tuple[str, ...] | None  # names or numbers; None for a scalar
    description: str = ""

    def shape(self, sizes: dict[str, int]) -> tuple[int, ...]:
        return tuple(int(axis) if axis.isdecimal() else sizes[axis] for axis in self.axes or ())

    def nbytes(self, sizes: dict[str, int]) -> int:
        return math.prod(self.shape(sizes)) * ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class MatchRule:
    """When an output is close enough to the reference's."""

    atol: float
    rtol: float
    matched_ratio: float  # the share of its elements that must be within atol and rtol
    error_cap: float | None  # for the absolute error of every element
    allows_negative_infinity: bool


@dataclass(frozen=True)
class Workload:
    axes: dict[str, int]
    rule: MatchRule
    scalars: dict[str, float] = field(default_factory=dict)
    stored: dict[str, str] = field(default_factory=dict)  # the staged file with each one's bytes
    custom: tuple[str, ...] = ()  # the inputs that the definition's own function makes


@dataclass(frozen=True)
class Definition:
    name: str
    op_type: str
    constants: dict[str, int]
    expressions: dict[str, str]  # in the order in which they are evaluated
    case_keys: dict[str, str]  # by axis, for those that workloads give
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    generator: str | None  # the reference's function that makes custom inputs
    workloads: tuple[Workload, ...]
    warm_ups: int
    iterations: int

    def axes_of(self, spec: Spec) -> dict[str, int]:
        return {axis: int(spec[key]) for axis, key in self.case_keys.items() if key in spec}

    def sizes(self, axes: dict[str, int]) -> dict[str, int]:
        """Every axis's value. Raises ValueError if an expression has none."""
        sizes = self.constants | axes
        for name, expression in self.expressions.items():
            sizes[name] = evaluate(expression, sizes)
        return sizes

    def workload_index(self, spec: Spec) -> int:
        """The workload that the case names, or else the nearest. It says how inputs are made."""
        if 0 < (number := int(spec.get(WORKLOAD_KEY, 0))) <= len(self.workloads):
            return number - 1
        given = self.axes_of(spec)

        def distance(index: int) -> float:
            own = self.workloads[index].axes
            pairs = ((own.get(axis, 0) + 1, given.get(axis, 0) + 1) for axis in self.case_keys)
            return sum(max(pair) / min(pair) for pair in pairs)

        return min(range(len(self.workloads)), key=distance)


@dataclass(frozen=True)
class Extension:
    """How the evaluator compiles a C++ solution."""

    units: tuple[str, ...]
    hardware: tuple[str, ...]
    cflags: tuple[str, ...]
    cuda_cflags: tuple[str, ...]
    ld_flags: tuple[str, ...]


@dataclass(frozen=True)
class EntryPoint:
    """How to load and call a solution whose files are staged."""

    file: str
    function: str
    passes_outputs: bool  # destination passing style
    # Where each Python file lies in submission.py: the lines before it, and its own.
    modules: dict[str, tuple[int, int]] = field(default_factory=dict)
    extension: Extension | None = None


def sol_score(time: float, baseline: float, bound: float) -> float:
    """0.5 at the baseline's time, and 1 at the speed-of-light bound."""
    if baseline <= bound:
        return float(time <= bound)
    headroom = baseline - bound
    return headroom / max(headroom + time - bound, math.ulp(0))
