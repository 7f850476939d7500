"""The fields of SOL-ExecBench's files. As in its evaluator, unknown ones are ignored."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from popcorn_kit.model.axes import LARGEST
from popcorn_kit.model.execbench import ITEM_BYTES

MAX_SOURCES = MAX_WORKLOADS = 1000
_MAX_NAMES = 100  # of axes, inputs or outputs, since each is worked out for every workload
PYTHON_LANGUAGES = ("pytorch", "triton", "cute_dsl", "cutile", "cudnn_frontend")
CPP_LANGUAGES = ("cuda_cpp", "cutlass", "cudnn", "cublas")


def _one_of(*words: str) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"Input should be one of {', '.join(words)}")
        return word

    return AfterValidator(check)


def _typed_by(**fields: str) -> BeforeValidator:
    """Give an object without a `type` the one that its other fields show, or else `otherwise`."""

    def with_type(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        shown = (kind for field, kind in fields.items() if field in given)
        return {"type": next(shown, fields["otherwise"])} | given

    return BeforeValidator(with_type)


Text = Annotated[str, Field(min_length=1)]
Size = Annotated[int, Field(ge=0, le=LARGEST)]
Hardware = Literal["B200", "LOCAL"]
Amount = Annotated[float, Field(ge=0)]


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)  # a command needs only some


class _Axis(Model):
    description: str | None = None


class Constant(_Axis):
    type: Literal["const"]
    value: Size


class Variable(_Axis):
    type: Literal["var"]


class Expression(_Axis):
    type: Literal["expr"]
    expression: Text


class Tensor(Model):
    shape: list[Text] | None
    dtype: Annotated[str, _one_of(*ITEM_BYTES)]
    description: str | None = None


Axis = Annotated[
    Constant | Variable | Expression,
    Field(discriminator="type"),
    _typed_by(value="const", expression="expr", otherwise="var"),
]


class Definition(Model):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    op_type: Text | None = None
    description: str | None = None
    axes: Annotated[dict[Text, Axis], Field(max_length=_MAX_NAMES)]
    inputs: Annotated[dict[Text, Tensor], Field(max_length=_MAX_NAMES)]
    outputs: Annotated[dict[Text, Tensor], Field(min_length=1, max_length=_MAX_NAMES)]
    reference: Text
    custom_inputs_entrypoint: Text | None = None
    hf_id: str | None = None


class Generated(Model):
    type: Literal["random", "custom"]


class Scalar(Model):
    type: Literal["scalar"]
    value: int | float | bool


class Stored(Model):
    type: Literal["safetensors"]
    path: Text
    tensor_key: Text


class Tolerance(Model):
    max_atol: Amount = 1e-2
    max_rtol: Amount = 1e-2
    required_matched_ratio: Annotated[float, Field(ge=0, le=1)] = 0.99
    max_error_cap: Amount | None = None
    allow_negative_inf: bool = False


Input = Annotated[
    Generated | Scalar | Stored,
    Field(discriminator="type"),
    _typed_by(path="safetensors", value="scalar", otherwise="random"),
]


class Workload(Model):
    uuid: Text
    axes: dict[str, Size]
    inputs: dict[str, Input]
    tolerance: Tolerance = Field(default_factory=Tolerance)


class Config(Model):
    warmup_runs: Annotated[int, Field(ge=0, le=10_000)] = 10
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 50
    lock_clocks: bool | None = False
    benchmark_reference: bool | None = True
    seed: Size = 200


class StoredTensor(Model):
    """An entry of a safetensors file's header."""

    dtype: str
    shape: tuple[Size, ...]
    data_offsets: tuple[Size, Size]


class WorkloadBounds(Model):
    axes: dict[str, int]
    baseline_latency_ms: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    sol_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class Bounds(Model):
    """A problem's baseline and speed-of-light times, as the leaderboard's site serves them."""

    workloads: Annotated[list[WorkloadBounds], Field(max_length=MAX_WORKLOADS)]
    gpu_types: list[str] = ["B200"]
    sol_is_dummy: bool = False


class CompileOptions(Model):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class Spec(Model):
    languages: list[Annotated[str, _one_of(*PYTHON_LANGUAGES, *CPP_LANGUAGES)]]
    target_hardware: Annotated[list[Hardware], Field(min_length=1)]
    entry_point: Text
    dependencies: list[Text] = []
    destination_passing_style: bool = True
    binding: Literal["torch"] | None = None
    compile_options: CompileOptions | None = None


class Source(Model):
    path: Text
    content: str | None = None  # without one, the file at that path beside the solution's


class Solution(Model):
    name: Text
    definition: Text
    author: Text
    description: str | None = None
    spec: Spec
    sources: Annotated[list[Source], Field(min_length=1, max_length=MAX_SOURCES)]
