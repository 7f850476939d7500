"""Running a submission under compute-sanitizer, and through the emulator's checks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.emulator.streams import suggests_overlap
from popcorn_kit.engine.beside_gpu import emulate
from popcorn_kit.engine.explain.builds import at_source
from popcorn_kit.engine.explain.emulation import unchecked_races
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.strict import edge_cases
from popcorn_kit.engine.runner import run_plan
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.sizes import default_limit
from popcorn_kit.engine.steps import Plan, Step, StoppedError
from popcorn_kit.engine.verdict import findings_of
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import RUN_FOLDER
from popcorn_kit.targets.resolve import host_of

TOOLS = ("memcheck", "racecheck", "initcheck")
_MAX_BYTES, _MAX_FLOPS = 4 << 20, 2e8  # instrumented kernels run up to a hundred times slower
_MAX_REPORTS = 5
_LOG = "sanitizer.log"
_OPENING = re.compile(
    r"Invalid |Uninitialized |(?:Error|Warning): (?:Potential|Race) |Out-of-range"
)
_PLACE = re.compile(r" at (?P<kernel>.+?)\+0x[0-9a-f]+(?: in (?P<file>.+?):(?P<line>\d+))?")
_LIBRARY_KERNEL = re.compile(r"(?:void )?(?:at|at_cuda_detail|cub)::")


@dataclass(frozen=True)
class SanitizerReport:
    title: str
    kernel: str
    places: tuple[tuple[str, int], ...]  # files and lines, innermost first
    text: str


def parse_reports(log: str) -> Iterator[SanitizerReport]:
    lines = (line.removeprefix("=========")[1:] for line in log.splitlines())
    for block in re.split(r"\n(?=\S)", "\n".join(lines)):
        if _OPENING.match(block):
            found = list(_PLACE.finditer(block))
            title = block.partition("\n")[0].removeprefix("Error: ").partition(" between ")[0]
            places = tuple((each["file"], int(each["line"])) for each in found if each["file"])
            yield SanitizerReport(title, found[0]["kernel"] if found else "", places, block.strip())


def run_sanitizer(log: Log) -> None:
    blocked = ("compile-error", "no-custom-kernel", "wrong-gpu", "timeout", "endless-output")
    if any(f.code in blocked and f.effect != "warn" for f in findings_of(log)):
        return
    if not (log.environment and log.environment.device == "cuda"):
        log.note(Finding("check-skipped", "--sanitize needs a GPU.", "not-run"))
        return
    run_emulator(log)
    if (program := host_of(log.options, log.context).machine().sanitizer) is None:
        message = "--sanitize needs compute-sanitizer, which comes with the CUDA toolkit."
        log.note(Finding("check-skipped", message, "not-run"))
        return
    for tool in TOOLS:
        log.context.progress(f"{log.submission.path}: {tool}")
        log.note(*_run_tool(program, tool, log))


def run_emulator(log: Log) -> None:
    """Run the emulator's checks, which find races that compute-sanitizer misses, as on atomics."""
    text = log.submission.bundle.text
    if log.submission.has_kernels or "CUDAGraph" in text or suggests_overlap(text):
        log.context.progress(f"{log.submission.path}: the emulator's checks")
        log.note(*emulate(log, _emulator_faults, "The emulator's checks did not finish.") or ())


def _emulator_faults(session: Session) -> Plan[list[Finding]]:
    """Return the faults that a GPU may not show. Raise StoppedError if the check cannot finish."""
    for case in _small_cases(session):
        outcome = yield Step("call", p.UncheckedCall(case.spec), work=default_limit())
        if found := [each for each in outcome.failures if each.cause == "may-pass-on-server"]:
            return found
        if (
            reason := next(iter(outcome.failures), outcome.obstacle)
        ) and reason.code != "case-skipped":
            raise StoppedError([reason])
    if session.submission.has_kernels and not session.emulated_kernels:
        raise StoppedError([Finding("case-skipped", "No kernel ran on a case that fits a CPU.")])
    return [replace(each, effect="warn") for each in unchecked_races(session.unchecked)]


def _small_cases(session: Session) -> list[p.CaseInfo]:
    problem = session.problem
    specs = [*(problem.selection or problem.tests), *(case.spec for _, case in edge_cases(session))]
    cases = [case for case in session.sizes.fitting(specs, default_limit()) if case.legal]
    small = [case for case in cases if case.is_within(_MAX_BYTES, _MAX_FLOPS)]
    # A problem's smallest case may be a large one.
    return small or sorted(cases, key=lambda case: case.bytes_moved)[:1]


def _run_tool(program: str, tool: str, log: Log) -> list[Finding]:
    wrapper = [
        # With torch's allocator every tensor would look like part of one big allocation.
        *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
        *(program, "--tool", tool, "--log-file", f"{RUN_FOLDER}/{_LOG}"),
        *("--show-backtrace", "device", "--report-api-errors", "no"),
    ]
    with open_session(log.submission, log.options.for_follow_up, log.context, wrapper) as session:
        early_end = run_plan(_calls_until_report(session, tool), session, log.scratch())
        case = session.client.case
        session.client.worker.finish(timeout=10)
        reports = _own_reports(tool, text := _tools_log(session))
        if reports or not early_end:
            return [_finding(tool, report, case, session) for report in reports]
        message = f"{tool} could not finish. {early_end.message}"
        return [
            Finding("check-skipped", message, "not-run", case=case, detail=text[-1000:].strip())
        ]


def _tools_log(session: Session) -> str:
    return (session.client.worker.read(_LOG) or b"").decode(errors="replace")


def _calls_until_report(session: Session, tool: str) -> Plan[Finding | None]:
    """Call cases until the tool reports one. Return any finding that ended the run early."""
    if reason := session.route().why_not_callable:
        return reason
    steps = [Step("call", p.UncheckedCall(case.spec)) for case in _small_cases(session)]
    outcome = yield Step("load", partial(session.load, line_info=True))
    for step in steps:
        if not outcome.passed or _own_reports(tool, _tools_log(session)):
            break
        outcome = yield step
    return next(iter(outcome.failures), outcome.obstacle)


def _own_reports(tool: str, log: str) -> list[SanitizerReport]:
    """The distinct reports, without races and uninitialised padding in torch's own kernels."""
    reports = {
        (report.title, report.kernel, report.places): report
        for report in reversed(list(parse_reports(log)))
        if tool == "memcheck" or (report.kernel and not _LIBRARY_KERNEL.match(report.kernel))
    }
    return list(reversed(reports.values()))[:_MAX_REPORTS]


def _finding(tool: str, report: SanitizerReport, case: Spec | None, session: Session) -> Finding:
    submission = session.submission
    kernel = short_name(report.kernel).rpartition("::")[2] or "a kernel"
    builds = [build for build in session.client.builds if kernel in build.cuda_source]
    finding = Finding(tool, f"{report.title} in {kernel}.", case=case)
    text, first = report.text, None
    for file, line in report.places:
        if Path(file).name == "submission.py":  # Triton
            own = submission.at(line, finding)
        else:
            own = at_source(finding, builds, file, line, submission)
        if own.line:
            text = text.replace(f" in {file}:{line}", f" at {own.file}:{own.line}", 1)
            first = first or own
    return replace(first or finding, detail=text)
