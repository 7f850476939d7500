"""Detecting that a problem needs hardware or packages that this machine lacks."""

import ast
import re

from popcorn_kit.base.cuda.gpus import SM, cards_of
from popcorn_kit.base.cuda.machine import KERNEL_PACKAGES
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import Fault
from popcorn_kit.source import server
from popcorn_kit.source.problem import Evaluator, Problem
from popcorn_kit.source.submission import Submission

# How torch and CUDA's packages say that they have found no GPU.
_NO_DRIVER = re.compile(
    r"NVIDIA driver|not compiled with CUDA|not linked with support|Cannot initialize CUDA|"
    r"No CUDA GPUs|'CUDA' backend|dummy base class|attribute '_(?:cuda|Cuda|CUDA)|"
    r"\blib(?:cu|nv)[\w.-]+:? (?:cannot|not found)|(?:find\w*|dlopen) (?:any )?\W?lib(?:cu|nv)|"
    r"active drivers|driver version is insufficient|Without a CUDA device|ATen_cuda|NCCL|"
    r"access accelerator device|no CUDA-capable device|CUDA_ERROR_NO_DEVICE|"
    r"undefined symbol: (?:__)?(?:cu(?:da|blas|solver|sparse|fft|rand|dnn)?|nvrtc)[A-Z]"
)
# These look for a GPU in ways of their own, and may fail in any way where there is none.
_IN_GPU_PACKAGE = re.compile(r"(?:/|^)(?:tinygrad|nvmath|cuda/(?:tile|core)|cupy|numba|tilelang)/")
_IN_TORCH_CUDA = re.compile(r"/torch/cuda/(?!_utils\.py)")  # that has _compile_kernel's checks
_HIP = re.compile(r"<hip/|\bhip[A-Z]\w+\(|__hip_|__builtin_amdgcn|--offload-arch")


def matches_leaderboard_gpu(client: WorkerClient) -> bool:
    """Whether this device is like one on which the problem's board runs."""
    return client.environment.sm in [SM[card] for card in cards_of(client.problem.gpus)]


def missing_hardware(client: WorkerClient, submission: Submission) -> Finding | None:
    """A finding if too few GPUs, or the lack of an AMD one, rule out a run before any build."""
    problem = client.problem
    world_size = problem.evaluator.world_size if problem.evaluator else 0
    for_gpus = submission.named_gpus or problem.gpus
    if world_size > client.gpu_count:
        need = f"The problem needs {world_size} GPUs, and {client.gpu_count} can be used here."
    elif submission.has_cuda and not cards_of(for_gpus) and _HIP.search(submission.bundle.text):
        need = "The file is written in HIP, which needs an AMD GPU."
    else:
        return None
    return Finding("needs-hardware", f"{need} {_where_board_runs(client)}", "not-run")


def unusual_call(evaluator: Evaluator, problem: Problem) -> str | None:
    """How the evaluator calls a submission, unless that is `custom_kernel(data)` on one device."""
    if evaluator.world_size:
        return "on several GPUs"
    if not evaluator.calls_custom_kernel:
        return "through other names than custom_kernel"
    try:
        tree = ast.parse(problem.files[evaluator.main].read_bytes())
    except SyntaxError:
        return "in code that this Python cannot read"
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("custom_kernel"):
            is_plain = len(node.args) == 1 and not isinstance(node.args[0], ast.Starred)
            if node.keywords or not is_plain:
                return "with other arguments than the generator's result"
    return None


def no_gpu(client: WorkerClient) -> Finding:
    message = f"The problem's own code needs a GPU, and none is in use. {_where_board_runs(client)}"
    return Finding("needs-gpu", message, "not-run")


def needs_real_gpu(fault: Fault) -> bool:
    """Whether, on a machine without a GPU, the lack of one has caused the fault."""
    is_in_torch_cuda = any(_IN_TORCH_CUDA.search(frame.file) for frame in fault.frames[-1:])
    is_in_package = any(_IN_GPU_PACKAGE.search(frame.file) for frame in fault.frames[-1:])
    return is_in_torch_cuda or is_in_package or bool(_NO_DRIVER.search(fault.message))


def ended_in_gpu_package(stack: str) -> bool:
    return any(map(_IN_GPU_PACKAGE.search, re.findall(r'File "(.+?)", line', stack)[:1]))


def missing_package(who: str, package: str, client: WorkerClient) -> Finding:
    needs = f"{who} needs the package `{package}`"
    if package in server.AMD_PACKAGES:
        message = f"{needs}, which needs an AMD GPU. {_where_board_runs(client)}"
        return Finding("needs-hardware", message, "not-run")
    command = server.install_command(package, client.environment.python, client.problem.releases)
    remedy = f"Run `{command}`." if command else f"Install it. {_where_board_runs(client)}"
    return Finding("missing-dependency", f"{needs}, which this Python lacks. {remedy}", "not-run")


def missing_languages(client: WorkerClient, submission: Submission) -> list[Finding]:
    """The file may fall back to torch where an import fails, which it would not on the server."""
    lacking = submission.imports & set(KERNEL_PACKAGES) - client.machine.packages.keys()
    return [missing_package("The file", package, client) for package in sorted(lacking)]


def missing_dependency(fault: Fault, client: WorkerClient) -> Finding | None:
    """A finding if the problem's own code failed because a package or a GPU is missing."""
    if "ModuleNotFoundError" in fault.types:
        package = fault.attributes.get("name", "").partition(".")[0]
        return missing_package("The problem", package, client)
    return no_gpu(client) if not client.on_gpu and needs_real_gpu(fault) else None


def problem_fault(fault: Fault, client: WorkerClient) -> Finding:
    """The finding for a failure of the problem's own code, which no submission caused."""
    if dependency := missing_dependency(fault, client):
        return dependency
    reason = f"{fault.types[0]}: {fault.message.strip()[:300]}".partition("\n")[0].rstrip(":. ")
    where = f"on this {client.environment.name} ({client.place_of(fault)})"
    message = f"The problem's own code fails {where}: {reason}."
    if client.problem.board and not matches_leaderboard_gpu(client):
        return Finding("needs-hardware", f"{message} {_where_board_runs(client)}", "not-run")
    return Finding("problem-error", message, "not-run")


def _where_board_runs(client: WorkerClient) -> str:
    problem = client.problem
    return f"Its board runs on {', '.join(problem.gpus)}." if problem.board else "It has no board."
