"""A control experiment: after a failure, check that a known-good file works on this machine."""

import secrets
from dataclasses import replace

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.base.paths import data_folder
from popcorn_kit.engine.explain.external_faults import machine_error
from popcorn_kit.engine.log import Entry, Log
from popcorn_kit.engine.steps import Outcome
from popcorn_kit.engine.worker_client import open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import WorkerLostError

# A broken machine can cause these failures, but not a wrong result.
MACHINE_CODES = ("compile-error", "exception", "cuda-error", "crash", "exited", "order-dependent")


def run_control(log: Log) -> None:
    """If the known-good file fails too, replace the log's failures by a machine error."""
    failures = [each for _, outcome in log.failed() for each in outcome.failures]
    if not failures or any(f.code not in MACHINE_CODES or f.cause == "mistake" for f in failures):
        return
    log.context.progress(f"{log.submission.path}: trying a file that is known to be right")
    if (breakdown := _breakdown(_source(log, failures), log)) is None:
        return
    finding = machine_error("A small file that is known to be right fails here too", breakdown)
    log.entries += [
        Entry(replace(step, explains=outcome.failures), Outcome((finding,)))
        for step, outcome in log.entries
        if outcome.failures and step.kind != "diagnosis"
    ]


def _source(log: Log, failures: list[Finding]) -> str:
    from popcorn_kit.base.templates import text_renderer  # most checks need not wait for Jinja

    extensions = [build for build in log.builds if build.is_extension]
    has_cuda = any(build.cuda_source for build in extensions)
    # A cached object would say nothing about the compiler.
    must_compile = any(each.code == "compile-error" for each in failures)
    return (
        text_renderer(data_folder("templates"))
        .get_template("control.py.j2")
        .render(
            builds="cuda" if has_cuda else "c++" if extensions else None,
            has_triton=bool(log.submission.triton_kernels),
            variant=secrets.randbelow(2**31) if must_compile else 0,
        )
    )


def _breakdown(source: str, log: Log) -> str | None:
    """What goes wrong when a new worker imports `source`, if anything."""
    options, submission = log.options.for_follow_up, log.submission
    load = p.Load(SM[submission.gpu], options.build, submission.has_kernels, entry=None)
    with open_client(submission.problem, options, log.context, {"submission.py": source}) as client:
        try:
            reply = client.exchange(load, p.INTERNAL_TIMEOUT)
        except WorkerLostError as loss:
            return f"{client.worker.printed}\nThe worker ended with status {loss.status}."
    return f"{reply.types[0]}: {reply.message}" if isinstance(reply, p.Fault) else None
