"""Running one call under Nsight Compute."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit import protocol as p
from popcorn_kit.findings import Finding
from popcorn_kit.link import EarlyEndError
from popcorn_kit.options import Options
from popcorn_kit.profile.counters import LOCAL_METRICS, parse_counters
from popcorn_kit.profiles import Counters
from popcorn_kit.session import StoppedError, open_session
from popcorn_kit.specs import Spec
from popcorn_kit.submission import Submission
from popcorn_kit.toolchain import find_ncu

MAX_LAUNCHES = 20
_FINISH_SECONDS = 60
_SETTINGS = (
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
    "The driver keeps its counters from this user. Run as root (in Docker, with --cap-add "
    "SYS_ADMIN), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in "
    "/etc/modprobe.d and reboot."
)


@dataclass(frozen=True)
class Counted:
    counters: tuple[Counters, ...] = ()
    report: bytes = b""
    findings: tuple[Finding, ...] = ()


def count(submission: Submission, options: Options, spec: Spec) -> Counted:
    ncu = find_ncu()
    if ncu is None:
        return _without(_NO_NCU)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "call.ncu-rep")
        printed = _run(submission, options, spec, [ncu, *_SETTINGS, "--export", str(report)])
        if "ERR_NVGPUCTRPERM" in printed:
            return _without(_NO_PERMISSION)
        if not report.is_file():
            said = re.search(r"==(?:ERROR|WARNING)== (.*)", printed)
            words = said[1] if said else printed.strip().rpartition("\n")[2]
            return _without(f"Nsight Compute made no report. {words}")
        table = subprocess.run(
            [ncu, "--import", report, "--page", "raw", "--csv", "--print-units", "base"],
            env={**os.environ, "LC_ALL": "C"},  # its numbers follow the locale
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if counters := parse_counters(table.stdout):
            return Counted(counters, report.read_bytes())
        reason = f"Nsight Compute cannot print its report. {(table.stderr or table.stdout)[-300:]}"
        return replace(_without(reason.strip()), report=report.read_bytes())


def _run(submission: Submission, options: Options, spec: Spec, wrapper: list[str]) -> str:
    """What was printed, and then whatever ended the run early."""
    try:
        with open_session(submission, options, wrapper) as session:
            worker = session.link.worker
            try:
                session.load(line_info=True)
                with session.link.exclusive():
                    trouble = list(session.run(p.Counted(spec)).findings)
                worker.finish(_FINISH_SECONDS)
            except StoppedError as stop:
                trouble = stop.findings
    except EarlyEndError as error:
        return error.printed
    return "\n".join([worker.output.text, *(finding.message for finding in trouble)])


def _without(message: str) -> Counted:
    return Counted(findings=(Finding("no-counters", message, "warn"),))
