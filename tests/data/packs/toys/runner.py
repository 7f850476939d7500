"""An evaluator that speaks the server's protocol, and calls the submission in a pool."""

import gc
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

gc.disable()  # collections take a fifth of torch's import

import torch  # noqa: E402

import reference  # noqa: E402


def value_of(text):
    if text.startswith("["):
        return tuple(json.loads(text))
    return int(text) if text.isdigit() else text


def attempt(line):
    from submission import custom_kernel

    case = {key: value_of(text) for key, text in (pair.split(": ") for pair in line.split("; "))}
    case["seed"] += int(os.environ.get("POPCORN_SEED", 0))
    given, kept = (reference.generate_input(**case) for _ in range(2))
    started = time.perf_counter_ns()
    result = custom_kernel(given)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    elapsed = time.perf_counter_ns() - started
    answer = reference.check_implementation(kept, result)
    return (answer if isinstance(answer, str) else "" if answer[0] else answer[1]), elapsed


def main(mode, cases):
    kind, lines = "test" if mode == "test" else "benchmark", Path(cases).read_text().splitlines()
    passed = True
    with (
        os.fdopen(int(os.environ["POPCORN_FD"]), "w", buffering=1) as log,
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        log.write(f"{kind}-count: {len(lines)}\n")
        for index, line in enumerate(lines):
            log.write(f"{kind}.{index}.spec: {line}\n")
            complaint, elapsed = pool.apply(attempt, [line])
            facts = {"status": "pass"} if kind == "test" else {"mean": elapsed, "runs": 1}
            for key, fact in (
                {"status": "fail", "error": complaint} if complaint else facts
            ).items():
                log.write(f"{kind}.{index}.{key}: {fact}\n")
            passed &= not complaint
        log.write(f"check: {'pass' if passed else 'fail'}\n")
    return 0 if passed else 112


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # torch is slow to shut down
