"""Telling when a problem needs another machine than this one, and saying which."""

import re

from popcorn_kit.findings import Finding
from popcorn_kit.gpus import SM, cards_of
from popcorn_kit.link import Link
from popcorn_kit.protocol import Describe, Fault
from popcorn_kit.submission import Submission

WANTS_GPU = re.compile(
    r"\bcuda\b|is_cuda|libcuda|nvrtc|nvidia|active drivers|torch/cuda/", re.IGNORECASE
)
_HIP = re.compile(r"<hip/|\bhip[A-Z]\w+\(|__hip_|__builtin_amdgcn|--offload-arch")


def is_the_boards(link: Link) -> bool:
    """Whether this device is like one on which the problem's board runs."""
    return link.environment.sm in [SM[card] for card in cards_of(link.problem.gpus)]


def unmet_need(link: Link, submission: Submission) -> Finding | None:
    """What shows before anything is built."""
    problem = link.problem
    world_size = problem.evaluator.world_size if problem.evaluator else 0
    meant_for = submission.named_gpus or problem.gpus
    if world_size > link.gpu_count:
        need = f"The problem needs {world_size} GPUs, and {link.gpu_count} can be used here."
    elif submission.has_cuda and not cards_of(meant_for) and _HIP.search(submission.bundle.text):
        need = "The file is written in HIP, which needs an AMD GPU."
    else:
        return None
    return Finding("needs-hardware", f"{need} {_where(link)}", "not-run")


def find_obstacle(link: Link) -> Finding | None:
    """What keeps the kit from using the reference of a problem that has its own evaluator."""
    evaluator = link.problem.evaluator
    if evaluator and (evaluator.world_size or not evaluator.calls_custom_kernel):
        how = (
            "on several GPUs" if evaluator.world_size else "through other names than custom_kernel"
        )
        message = f"Only {evaluator.main} can run a submission, since it does so {how}."
        return Finding("check-skipped", message, "not-run")
    with link.exclusive():
        reply = link.ask(Describe(link.problem.tests[0]))
    return problem_fault(reply, link) if isinstance(reply, Fault) else None


def no_gpu(link: Link) -> Finding:
    message = f"The problem's own code needs a GPU, and none is in use. {_where(link)}"
    return Finding("needs-gpu", message, "not-run")


def words_of(fault: Fault) -> str:
    """Its message without paths: a folder's name is no evidence."""
    return re.sub(r"/.*/", " ", fault.message)


def lack_behind(fault: Fault, link: Link) -> Finding | None:
    """The package or the GPU for want of which the problem's own code has failed."""
    if "ModuleNotFoundError" in fault.types:
        package = fault.attributes.get("name", "").partition(".")[0]
        message = f"The problem needs the package `{package}`, which this Python lacks."
        return Finding("missing-dependency", f"{message} {_where(link)}", "not-run")
    last_file = "torch/cuda/" * ("torch/cuda/" in fault.frames[-1].file)
    words = words_of(fault)
    return no_gpu(link) if not link.on_gpu and WANTS_GPU.search(f"{words} {last_file}") else None


def problem_fault(fault: Fault, link: Link) -> Finding:
    """For a failure of the problem's own code, in which no submission had a part."""
    if lack := lack_behind(fault, link):
        return lack
    reason = f"{fault.types[0]}: {fault.message.strip()[:300]}".partition("\n")[0].rstrip(":. ")
    where = f"on this {link.environment.name} ({link.place_of(fault)})"
    message = f"The problem's own code fails {where}: {reason}."
    if link.problem.board and not is_the_boards(link):
        return Finding("needs-hardware", f"{message} {_where(link)}", "not-run")
    return Finding("problem-error", message, "not-run")


def _where(link: Link) -> str:
    problem = link.problem
    return f"Its board runs on {', '.join(problem.gpus)}." if problem.board else "It has no board."
