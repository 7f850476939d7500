"""Telling when a problem needs another machine than this one, and saying which."""

import re

from popcorn_kit.base.cuda.gpus import SM, cards_of
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import Describe, Fault
from popcorn_kit.source.submission import Submission

WANTS_GPU = re.compile(
    r"\bcuda\b|is_cuda|libcuda|nvrtc|nvidia|active drivers|torch/cuda/", re.IGNORECASE
)
_HIP = re.compile(r"<hip/|\bhip[A-Z]\w+\(|__hip_|__builtin_amdgcn|--offload-arch")


def matches_leaderboard_gpu(client: WorkerClient) -> bool:
    """Whether this device is like one on which the problem's board runs."""
    return client.environment.sm in [SM[card] for card in cards_of(client.problem.gpus)]


def unmet_need(client: WorkerClient, submission: Submission) -> Finding | None:
    """What shows before anything is built."""
    problem = client.problem
    world_size = problem.evaluator.world_size if problem.evaluator else 0
    meant_for = submission.named_gpus or problem.gpus
    if world_size > client.gpu_count:
        need = f"The problem needs {world_size} GPUs, and {client.gpu_count} can be used here."
    elif submission.has_cuda and not cards_of(meant_for) and _HIP.search(submission.bundle.text):
        need = "The file is written in HIP, which needs an AMD GPU."
    else:
        return None
    return Finding("needs-hardware", f"{need} {_where(client)}", "not-run")


def why_not_callable(client: WorkerClient) -> Finding | None:
    """What keeps the kit from using the reference of a problem that has its own evaluator."""
    evaluator = client.problem.evaluator
    if evaluator and (evaluator.world_size or not evaluator.calls_custom_kernel):
        how = (
            "on several GPUs" if evaluator.world_size else "through other names than custom_kernel"
        )
        message = f"Only {evaluator.main} can run a submission, since it does so {how}."
        return Finding("check-skipped", message, "not-run")
    with client.exclusive():
        reply = client.ask(Describe(client.problem.tests[0]))
    return problem_fault(reply, client) if isinstance(reply, Fault) else None


def no_gpu(client: WorkerClient) -> Finding:
    message = f"The problem's own code needs a GPU, and none is in use. {_where(client)}"
    return Finding("needs-gpu", message, "not-run")


def words_of(fault: Fault) -> str:
    """Its message without paths: a folder's name is no evidence."""
    return re.sub(r"/.*/", " ", fault.message)


def missing_dependency(fault: Fault, client: WorkerClient) -> Finding | None:
    """The package or the GPU for want of which the problem's own code has failed."""
    if "ModuleNotFoundError" in fault.types:
        package = fault.attributes.get("name", "").partition(".")[0]
        message = f"The problem needs the package `{package}`, which this Python lacks."
        return Finding("missing-dependency", f"{message} {_where(client)}", "not-run")
    last_file = "torch/cuda/" * ("torch/cuda/" in fault.frames[-1].file)
    words = words_of(fault)
    return (
        no_gpu(client) if not client.on_gpu and WANTS_GPU.search(f"{words} {last_file}") else None
    )


def problem_fault(fault: Fault, client: WorkerClient) -> Finding:
    """For a failure of the problem's own code, in which no submission had a part."""
    if lack := missing_dependency(fault, client):
        return lack
    reason = f"{fault.types[0]}: {fault.message.strip()[:300]}".partition("\n")[0].rstrip(":. ")
    where = f"on this {client.environment.name} ({client.place_of(fault)})"
    message = f"The problem's own code fails {where}: {reason}."
    if client.problem.board and not matches_leaderboard_gpu(client):
        return Finding("needs-hardware", f"{message} {_where(client)}", "not-run")
    return Finding("problem-error", message, "not-run")


def _where(client: WorkerClient) -> str:
    problem = client.problem
    return f"Its board runs on {', '.join(problem.gpus)}." if problem.board else "It has no board."
