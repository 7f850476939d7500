"""SOL-ExecBench's rounds of checks on a workload."""

from popcorn_kit.model import stats
from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.protocol import Observation, Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.pytrees import tensors
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.probes import rejection

# With the public seed and again with the secret one, which makes the evaluator's ten. One is
# enough in the emulator, where a race shows at once.
_ROUNDS = 5 if device.ON_GPU else 1


def check_rounds(
    reference: DefinedReference, submission: LoadedSubmission, spec: Spec
) -> Observation:
    """Check several calls, each on new inputs. The first may start threads, but no later one."""
    threads = submission.threads.count()
    for number in range(_ROUNDS + 1):
        case = with_seed_step(spec, stats.SEED_STEP * number)
        submission.announce(case)
        data = reference.generate(case)
        # As in the evaluator, the solution gets the very tensors that the reference has had.
        expected = tuple(each.detach() for each in tensors(reference.module.ref_kernel(data)))
        result = submission.call(data)
        complaint, report = reference.verdict(data, result, expected)
        if complaint is not None:
            return rejection(reference, data, result, expected, complaint)
        before, threads = threads, submission.threads.count()
        if number and threads > before:
            return extra_thread()
        if number + 1 >= _ROUNDS and threads <= before:
            break
    return Observation(checker_report=report)


def extra_thread() -> Observation:
    message = "A call after the first leaves a new thread running, which the evaluator refuses."
    return Observation((Symptom("extra-thread", f"{message} Join it before returning."),))
