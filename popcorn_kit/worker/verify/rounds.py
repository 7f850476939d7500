"""SOL-ExecBench's rounds of checks on a workload."""

from dataclasses import replace

from popcorn_kit.model import stats
from popcorn_kit.model.cases import Spec, format_spec, with_seed_step, without_seed
from popcorn_kit.model.protocol import Observation, Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.pytrees import clone
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.probes import rejection

# With the public seed and again with the secret one, which makes the evaluator's ten. One is
# enough in the emulator, where a race shows at once.
_ROUNDS = 5 if device.ON_GPU else 1


def check_rounds(
    reference: DefinedReference, submission: LoadedSubmission, spec: Spec
) -> Observation:
    """Check several calls, each on new inputs. The first may start threads, but no later one."""
    threads = submission.threads
    for number in range(_ROUNDS + 1):
        case = with_seed_step(spec, stats.SEED_STEP * number)
        submission.announce(case)
        data = reference.generate(case)
        if not device.ON_GPU:  # only a copy is aligned there as on a GPU
            data = clone(data, keeps_strides=True)
        expected = reference.as_evaluated(data)
        before, result = threads.count(), submission.call(data)
        complaint, report = reference.verdict(data, result, expected)
        if complaint is not None:
            wrong = rejection(reference, data, result, expected, complaint)
            return _noting_changes(wrong, reference.changed_inputs(case))
        has_grown = threads.count() > before
        if not threads.is_first_call(format_spec(without_seed(spec))) and has_grown:
            return extra_thread()
        if number + 1 >= _ROUNDS and not has_grown:
            break
    return Observation(checker_report=report)


def _noting_changes(wrong: Observation, changed: list[str]) -> Observation:
    if not changed:
        return wrong
    note = f"The reference changes `{changed[0]}` in place, and the solution gets it afterwards."
    return Observation(tuple(replace(s, message=f"{s.message} {note}") for s in wrong.symptoms))


def extra_thread() -> Observation:
    message = "A call after the first leaves a new thread running, which the evaluator refuses."
    return Observation((Symptom("extra-thread", f"{message} Join it before returning."),))
