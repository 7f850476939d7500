"""An evaluator whose benchmark makes three calls before it checks any of their outputs."""

import time
from types import SimpleNamespace

import torch

from reference import check_implementation, generate_input


def _run_single_test(test):
    from submission import custom_kernel

    return check_implementation(
        generate_input(**test.args), custom_kernel(generate_input(**test.args))
    )


def calculate_stats(durations):
    return SimpleNamespace(runs=len(durations), mean=sum(durations) / len(durations))


def _run_single_benchmark(test, recheck, max_repeats, max_time_ns):
    from submission import custom_kernel

    inputs = [generate_input(**test.args | {"seed": test.args["seed"] + n}) for n in range(3)]
    started = time.perf_counter_ns()
    outputs = [custom_kernel(each.clone()) for each in inputs]
    torch.cuda.synchronize()
    duration = (time.perf_counter_ns() - started) / len(inputs)
    for is_right, message in map(check_implementation, inputs, outputs):
        if not is_right:
            return message
    return calculate_stats([duration])
