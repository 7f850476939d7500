"""Running a submission under compute-sanitizer, and through the emulator's checks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.engine.beside_gpu import emulate
from popcorn_kit.engine.case_limits import CaseLimit
from popcorn_kit.engine.checks.strict import edge_cases
from popcorn_kit.engine.explain.builds import at_source
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError, open_session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host import RUN_FOLDER
from popcorn_kit.targets.resolve import host_of

TOOLS = ("memcheck", "racecheck", "initcheck")
_LIMIT = CaseLimit(4 << 20, 2e8)  # instrumented kernels run up to a hundred times slower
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


def run_sanitizer(builder: ResultBuilder) -> None:
    builder.official = False
    blocked = ("compile-error", "no-custom-kernel", "wrong-gpu", "timeout", "endless-output")
    if any(f.code in blocked and f.effect != "warn" for f in builder.findings):
        return
    if not (builder.environment and builder.environment.device == "cuda"):
        builder.add([Finding("check-skipped", "--sanitize needs a GPU.", "not-run")])
        return
    _run_emulator(builder)
    if (program := host_of(builder.options).machine().sanitizer) is None:
        message = "--sanitize needs compute-sanitizer, which comes with the CUDA toolkit."
        builder.add([Finding("check-skipped", message, "not-run")])
    else:
        for tool in TOOLS:
            builder.options.progress(f"{builder.submission.path}: {tool}")
            builder.add(_run_tool(program, tool, builder))


def _run_emulator(builder: ResultBuilder) -> None:
    """The emulator finds races that compute-sanitizer misses, such as one with an atomic."""
    submission = builder.submission
    if submission.has_cuda or submission.triton_kernels:
        builder.options.progress(f"{submission.path}: the emulator's checks")
        builder.add(emulate(builder, _hidden_faults, "The emulator's checks did not finish.") or ())


def _hidden_faults(session: Session) -> list[Finding]:
    """Raise StoppedError unless the emulator finds a fault, or runs a kernel and finds none."""
    try:
        for case in session.affordable(each.spec for each in _small_cases(session)):
            if (response := session.run(p.UncheckedCall(case.spec))).failed:
                raise StoppedError([each for each in response.findings if each.effect == "fail"])
    except StoppedError as stop:
        if stop.findings[0].cause == "hidden":
            return stop.findings[:1]
        raise
    if not session.emulated_kernels:
        raise StoppedError([Finding("case-skipped", "No kernel ran on a case that fits a CPU.")])
    return []


def _small_cases(session: Session) -> list[p.CaseInfo]:
    problem = session.problem
    cases = [
        *session.runnable(problem.selection or problem.tests),
        *(case for _, case in edge_cases(session)),
    ]
    cases = [case for case in cases if case.legal]
    # A problem's smallest case may be a large one.
    return list(filter(_LIMIT.admits, cases)) or sorted(cases, key=lambda c: c.bytes_moved)[:1]


def _run_tool(program: str, tool: str, builder: ResultBuilder) -> list[Finding]:
    wrapper = [
        # With torch's allocator every tensor would look like part of one big allocation.
        *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
        *(program, "--tool", tool, "--log-file", f"{RUN_FOLDER}/{_LOG}"),
        *("--show-backtrace", "device", "--report-api-errors", "no"),
    ]
    with open_session(builder.submission, builder.options.for_follow_up, wrapper) as session:
        case, early_end = _call_until_report(session, tool)
        session.client.worker.finish(timeout=10)
        reports = _own_reports(tool, log := _log(session))
        if reports or not early_end:
            return [_finding(tool, report, case, session) for report in reports]
        message = f"{tool} could not finish. {early_end.message}"
        return [Finding("check-skipped", message, "not-run", case=case, detail=log[-1000:].strip())]


def _log(session: Session) -> str:
    return (session.client.worker.read(_LOG) or b"").decode(errors="replace")


def _call_until_report(session: Session, tool: str) -> tuple[Spec | None, Finding | None]:
    """Call cases until one draws a report. Return it, and any finding that ended the run early."""
    cases = _small_cases(session)
    try:
        session.require_direct_calls()
        session.load(line_info=True)
        with session.client.exclusive():
            for case in cases:
                response = session.run(p.UncheckedCall(case.spec))
                if response.failed or _own_reports(tool, _log(session)):
                    return case.spec, next(iter(response.findings), None)
    except StoppedError as stop:
        return session.client.case, stop.findings[0]
    return None, None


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
