"""Run one call under Nsight Compute."""

import re
from dataclasses import dataclass, replace

from popcorn_kit.engine.profiling.counters import LOCAL_METRICS, parse_counters
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.worker_client import EarlyEndError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import RUN_FOLDER
from popcorn_kit.model.profile import Counters
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission
from popcorn_kit.targets.resolve import host_of

MAX_LAUNCHES = 20
_FINISH_SECONDS = 60
_REPORT = "call.ncu-rep"
_NCU_FLAGS = (
    *("--clock-control", "none"),  # by default it would lock the clocks, for everyone on the GPU
    *("--profile-from-start", "off", "--launch-count", str(MAX_LAUNCHES)),
    *("--set", "full", "--metrics", ",".join(LOCAL_METRICS)),
    *("--import-source", "yes", "--source-folders", "."),
)
_NO_NCU = (
    "Bandwidth, occupancy, bank conflicts and stalls need Nsight Compute. Install it with the "
    "CUDA toolkit (the package cuda-nsight-compute), and put `ncu` on the PATH."
)
_NO_PERMISSION = (
    "The driver denies this user access to its counters. Run as root (in Docker, with --cap-add "
    "SYS_ADMIN), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in "
    "/etc/modprobe.d and reboot."
)


@dataclass(frozen=True)
class NsightRun:
    counters: tuple[Counters, ...] = ()
    report: bytes = b""
    findings: tuple[Finding, ...] = ()


def count(submission: Submission, options: Options, context: RunContext, spec: Spec) -> NsightRun:
    """Collect the counters for one case. If ncu cannot, the result has a warning that says why."""
    ncu = host_of(options, context).machine().ncu
    file = f"{RUN_FOLDER}/{_REPORT}"
    if ncu is None:
        return _no_counters(_NO_NCU)
    try:
        with open_session(
            submission, options, context, [ncu, *_NCU_FLAGS, "--export", file]
        ) as session:
            printed = _run(session, spec)
            worker = session.client.worker
            if (report := worker.read(_REPORT)) is None or "ERR_NVGPUCTRPERM" in printed:
                return _without_report(printed)
            command = [ncu, "--import", file, "--page", "raw", "--csv", "--print-units", "base"]
            table, errors = worker.run_tool(command)
    except EarlyEndError as error:
        return _without_report(error.printed)
    if counters := parse_counters(table):
        return NsightRun(counters, report)
    reason = f"Nsight Compute cannot print its report. {(errors or table)[-300:]}"
    return replace(_no_counters(reason.strip()), report=report)


def _run(session: Session, spec: Spec) -> str:
    """Make the call. Return the worker's output, followed by the messages of any findings."""
    try:
        session.load(line_info=True)
        findings = list(session.run(p.CountedCall(spec)).findings)
        session.client.worker.finish(_FINISH_SECONDS)
    except StoppedError as stop:
        findings = stop.findings
    return "\n".join([session.client.worker.printed, *(finding.message for finding in findings)])


def _without_report(printed: str) -> NsightRun:
    if "ERR_NVGPUCTRPERM" in printed:
        return _no_counters(_NO_PERMISSION)
    match = re.search(r"==(?:ERROR|WARNING)== (.*)", printed)
    reason = match[1] if match else printed.strip().rpartition("\n")[2]
    return _no_counters(f"Nsight Compute made no report. {reason}")


def _no_counters(message: str) -> NsightRun:
    return NsightRun(findings=(Finding("no-counters", message, "warn"),))
