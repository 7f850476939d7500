"""Choosing, once and before any build, who calls the submission: the kit, or the evaluator."""

from dataclasses import dataclass

from popcorn_kit.base.cuda.source_text import uses_cuda
from popcorn_kit.engine.explain.memory import is_out_of_memory
from popcorn_kit.engine.explain.requirements import (
    missing_dependency,
    missing_hardware,
    no_gpu,
    problem_fault,
    unusual_call,
)
from popcorn_kit.engine.sizes import Sizes
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model import protocol as p
from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission import Submission


@dataclass(frozen=True)
class CallRoute:
    why_not_callable: Finding | None = None  # why the kit cannot call the submission itself
    runs_phases: bool = False  # whether a check runs the whole evaluator
    can_build: bool = True
    caveats: tuple[Finding, ...] = ()

    @property
    def obstacle(self) -> Finding | None:
        """Why nobody can call the submission here."""
        return None if self.runs_phases else self.why_not_callable


def choose_route(client: WorkerClient, sizes: Sizes, submission: Submission) -> CallRoute:
    if lacking := missing_hardware(client, submission):
        return CallRoute(lacking, can_build=False)
    problem, reason = client.problem, why_not_callable(client, sizes)
    if problem.evaluator is None or not (reason or client.options.build == "exact"):
        return CallRoute(reason)
    # The evaluator's own processes have no emulator.
    needs_gpu = submission.has_kernels or uses_cuda(
        problem.files[problem.evaluator.main].read_bytes()
    )
    if client.on_gpu or not needs_gpu:
        return CallRoute(reason, runs_phases=True)
    if reason:
        return CallRoute(no_gpu(client) if reason.code == "check-skipped" else reason)
    message = "The whole evaluator needs a GPU, so the verdict is that of its test function."
    return CallRoute(caveats=(Finding("check-skipped", message, "warn"),))


def why_not_callable(client: WorkerClient, sizes: Sizes) -> Finding | None:
    """Why the kit cannot call a submission here. Raise KitError for a user's broken problem."""
    known, device = client.problem.learned.why_not_callable, client.environment.device
    if device not in known:
        known[device] = None if client.problem.is_built_in else _try_reference(client, sizes)
    return known[device]


def _try_reference(client: WorkerClient, sizes: Sizes) -> Finding | None:
    """Run the reference once, so that a broken problem is not blamed on the submission."""
    problem = client.problem
    if problem.evaluator and (how := unusual_call(problem.evaluator, problem)):
        message = f"Only {problem.evaluator.main} can run a submission, since it does so {how}."
        return Finding("check-skipped", message, "not-run")
    spec = next((each for each in problem.judged if not sizes.obstacle(each, sizes.limit())), None)
    if spec is None or client.recent.get(request := p.Describe(spec, checks_reference=True)):
        return None
    reply = client.ask(request)
    if not isinstance(reply, p.Fault):
        client.recent.keep(request, reply, client.latest_seconds)
        return None
    if problem.evaluator:
        return problem_fault(reply, client)
    if is_out_of_memory(reply):
        return None
    if dependency := missing_dependency(reply, client):
        return dependency
    raise client.problem_error(reply)
