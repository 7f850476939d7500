"""Naming the cause when a submission raises, crashes, hangs or cannot run here."""

import math
import re
import signal
from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.cuda.compiler_errors import is_failed_assertion
from popcorn_kit.base.cuda.gpus import SM, cards_of
from popcorn_kit.base.cuda.machine import nvcc_remedy
from popcorn_kit.engine.explain import dsl_errors, external_faults
from popcorn_kit.engine.explain.builds import compile_errors, quoted_errors, require_disk_space
from popcorn_kit.engine.explain.memory import is_out_of_memory, out_of_memory
from popcorn_kit.engine.explain.requirements import (
    ended_in_gpu_package,
    missing_package,
    needs_real_gpu,
)
from popcorn_kit.engine.explain.versions import from_other_headers, from_other_version
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.findings import Cause, Finding
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.protocol import INTERNAL_TIMEOUT, Fault, Frame
from popcorn_kit.source import server
from popcorn_kit.source.rules.imports import server_may_have
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.inlining import HOW_TO_READ
from popcorn_kit.source.submission.locate import locate

STAGED = "/stage/submission.py"
_STACK_LINE = re.compile(re.escape(STAGED) + r'", line (\d+)')
_CUDA_ERROR = re.compile(
    r"CUDA error|Triton Error \[CUDA\]|illegal memory access|misaligned address|"
    r"illegal instruction|unspecified launch failure|device-side assert"
)
_MISTAKES = {"NameError", "TypeError", "ValueError", "LookupError", "AttributeError", "SyntaxError"}
# The driver's errors 209 and 218: no machine code for this GPU, and PTX that it cannot compile.
_NOT_FOR_THIS_GPU = re.compile(
    r"no kernel image|PTX JIT compilation failed|CUDA_ERROR_(?:NO_BINARY_FOR_GPU|INVALID_PTX)|"
    r"\b(?:cu(?:Module|Library)Load\w*|(?i:cuda|driver))\b[^\n]{0,40}\b(?:209|218)\b(?!\.\d)"
)
# ptxas, about an instruction that another GPU has.
_NOT_ON_TARGET = re.compile(r"\w+ '[^\n]+' (?:requires|not supported on) \.target '?sm_\w+'?")


def from_fault(fault: Fault, client: WorkerClient, submission: Submission) -> list[Finding]:
    """The findings for an exception in the worker, pointing at the user's own line."""
    require_disk_space(fault.message)
    if _is_on_another_card(client, submission) and (lack := _NOT_ON_TARGET.search(fault.message)):
        message = f"The code does not compile for this {client.environment.name}: {lack[0]}."
        return [Finding("wrong-gpu", f"{message} Run it on a {submission.gpu}.", "not-run")]
    if fault.message.startswith("Error building extension") and client.builds:
        if other_version := from_other_headers(fault.message, client):
            return [other_version]
        return compile_errors(fault.message, client.builds[-1], submission, client.machine.nvcc)
    if errors := _own_build_errors(client, submission) or quoted_errors(fault.message, submission):
        return errors
    own = [frame for frame in fault.frames if frame.file.endswith(STAGED)]
    finding = _diagnose(fault, client, submission)
    if finding.effect != "fail":
        return [finding]
    is_own = bool(own) and external_faults.origin(fault) == own[-1]
    if blameless := external_faults.of_exception(fault, _summary(fault), is_own):
        return [replace(blameless, case=client.case)]
    if not fault.by_submission:
        message = f"The kit could not make a case or its reference. {_summary(fault)}"
        return [Finding("problem-error", message, "not-run", case=client.case)]
    finding = submission.at(
        dsl_errors.kernel_line(fault) or (own[-1].line if own else None), finding
    )
    if source := fault.attributes.get("kernel_source"):
        place = locate(submission, source, int(fault.attributes["kernel_line"]))
        finding = replace(finding, file=str(place[0]), line=place[1]) if place else finding
    detail, cause = _traceback(fault, submission), _cause(fault, client.case is None, is_own)
    return [replace(finding, case=client.case, detail=detail, cause=cause)]


def _is_on_another_card(client: WorkerClient, submission: Submission) -> bool:
    is_other = SM[submission.gpu] != client.environment.sm
    return client.on_gpu and bool(submission.intended_cards) and is_other


def _own_build_errors(client: WorkerClient, submission: Submission) -> list[Finding]:
    """A file that calls NVRTC or nvcc by itself may end in any way after their errors."""
    build = client.latest_build
    if not (build and build.error) or build.is_extension:
        return []
    return compile_errors(build.error, build, submission, client.machine.nvcc)


def _cause(fault: Fault, is_import: bool, is_own: bool) -> Cause | None:
    is_static = "CompileTimeAssertionFailure" in fault.types or is_failed_assertion(_reason(fault))
    if is_static or (is_import and "AssertionError" in fault.types):
        return "assertion"
    is_mistake = (
        is_own and _MISTAKES.intersection(fault.types)
    ) or "kernel_line" in fault.attributes
    return "mistake" if is_mistake else None


def _diagnose(fault: Fault, client: WorkerClient, submission: Submission) -> Finding:
    kind, summary = fault.types[0], _summary(fault)
    package = fault.attributes.get("name", "").partition(".")[0]
    if kind == "MissingToolError" or fault.message.startswith("CUDA_HOME environment variable"):
        message = f"There is no nvcc, so the CUDA code was not built. {nvcc_remedy(client.machine)}"
        return Finding("missing-dependency", message, "not-run")
    # A missing submodule of an installed package is the submission's mistake.
    is_absent = kind == "ModuleNotFoundError" and fault.attributes.get("name") == package
    if "ImportError" in fault.types and (part := _namespace_part(fault)):
        return missing_package("This", part, client)
    if is_absent and server_may_have(package, submission):
        return missing_package("This", package, client)
    if other_version := from_other_version(fault, _reason(fault), client):
        return other_version
    if kind == "AttributeError" and (
        symbol := re.search(r"undefined symbol: (\w+)", fault.message)
    ):
        return Finding("exception", f'The library has no `{symbol[1]}`. Define it as extern "C".')
    if not client.on_gpu and needs_real_gpu(fault) and not dsl_errors.is_in_cutile_kernel(fault):
        message = f"This needs a real GPU, so the results are unchecked. {summary}"
        return Finding("needs-gpu", message, "not-run")
    # A package that is absent here has been dealt with above, or is absent on the server too.
    if not is_absent and (broken := _unimportable_package(fault)):
        here = f"Python {client.environment.python} and torch {client.environment.torch}"
        there = client.problem.releases
        message = (
            f"The package `{broken}` cannot be imported with this machine's {here}. The server has "
            f"Python {there['python']} and torch {there['torch']}: install those, or a release "
            f"of `{broken}` that suits these. {summary}"
        )
        return Finding("missing-dependency", message, "not-run")
    if refusal := fault.attributes.get("refusal"):  # the emulated driver knows the reason
        code = "wrong-gpu" if "no kernel image" in refusal else "cuda-error"
        return Finding(code, refusal)
    if "SystemExit" in fault.types:
        return Finding("exited", f"The submission called exit({fault.message}). Return instead.")
    if is_out_of_memory(fault):
        return out_of_memory(fault, summary, client, submission)
    if not client.on_gpu and _NOT_FOR_THIS_GPU.search(fault.message):
        return Finding("wrong-gpu", f"The code is not built for the {submission.gpu}. {summary}")
    if _NOT_FOR_THIS_GPU.search(fault.message):
        message = f"The code does not load on this {client.environment.name}. {summary}"
        if _is_on_another_card(client, submission):
            return Finding("wrong-gpu", f"{message} Run it on a {submission.gpu}.", "not-run")
        remedy = f"Build it for sm_{client.environment.sm}, or drop the -arch flag."
        return Finding("wrong-gpu", f"{message} {remedy}")
    if _CUDA_ERROR.search(fault.message):
        hint = " `pk check --sanitize` can find the line." if client.on_gpu else ""
        return Finding("cuda-error", summary + hint)
    if "CompilationError" in fault.types:
        if not cards_of(submission.named_gpus or client.problem.gpus) and client.problem.board:
            message = (
                f"Triton cannot compile this for an NVIDIA GPU, and its board has none. {summary}"
            )
            return Finding("needs-hardware", message, "not-run")
        return Finding("compile-error", summary)
    if dsl_errors.is_compile_error(fault):
        return Finding("compile-error", summary)
    if kind == "FileNotFoundError" and (unstaged := _unstaged_file(fault, submission)):
        return unstaged
    is_import = any(f.file.endswith(STAGED) and f.function == "<module>" for f in fault.frames)
    return Finding("exception", f"Importing the file failed. {summary}" if is_import else summary)


def _namespace_part(fault: Fault) -> str | None:
    """The part of a namespace, such as `cuda.tile`, that is a package of its own and is missing."""
    text = next((f.text for f in reversed(fault.frames) if f.file.endswith(STAGED)), "")
    wanted = re.match(r"(?:from|import) +(\w+)(?:\.| +import +)(\w+)", text)
    part = ".".join(wanted.groups()) if wanted else ""
    is_missing = wanted and fault.attributes.get("name") in (wanted[1], part)
    return part if is_missing and part in server.NAMESPACE_PARTS else None


def _unimportable_package(fault: Fault) -> str | None:
    """The installed package whose own import has failed, if that is what the fault is."""
    own = [index for index, frame in enumerate(fault.frames) if frame.file.endswith(STAGED)]
    if not (own and fault.frames[own[-1]].text.startswith(("import ", "from "))):
        return None
    package = fault.frames[own[-1]].text.split()[1].partition(".")[0].rstrip(",;")
    inside = [frame for frame in fault.frames[own[-1] + 1 :] if frame.function == "<module>"]
    files = [frame.file for frame in inside] or [fault.attributes.get("filename", "")]
    is_its_own = re.search(rf"(?<!/stage)/{re.escape(package)}(?:/|\.py$)", files[0])
    return package if is_its_own else None


def from_lost_worker(
    loss: WorkerLostError, client: WorkerClient, submission: Submission
) -> Finding:
    """The finding for a worker that crashed, exited, timed out or printed endlessly."""
    if loss.reason == "stalled":
        message = f"The problem's own code took more than {INTERNAL_TIMEOUT} s on this machine."
        return Finding("problem-error", message, "not-run", case=client.case)
    if loss.reason == "ended" and (errors := _own_build_errors(client, submission)):
        return errors[0]
    if loss.reason == "ended" and not client.on_gpu and ended_in_gpu_package(loss.stack):
        message = "A library crashed, perhaps for lack of a GPU, so the results are unchecked."
        return Finding("needs-gpu", message, "not-run", detail=loss.stack)
    if blameless := external_faults.of_lost_worker(loss, client):
        return replace(blameless, case=client.case)
    doing = "A call" if client.case else "Importing the file, with its builds,"
    if loss.reason == "timeout":
        code = "timeout"
        message = (
            f"{doing} took more than {client.timeout:g} s and was killed. "
            "Look for an endless loop or a deadlock, or raise --timeout."
        )
    elif loss.reason == "flood":
        code, message = "endless-output", f"{doing} printed without end and was killed."
    elif loss.status is not None and loss.status < 0:
        code, name = "crash", signal.strsignal(-loss.status)
        known = {each.value: each.name for each in signal.Signals}.get(-loss.status, "a signal")
        is_segfault = loss.status == -signal.SIGSEGV and client.has_cuda_build
        hint = " Look for host code that follows a device pointer." if is_segfault else ""
        message = f"{doing} killed the process with {known} ({name}).{hint}"
    else:
        code, message = "exited", f"{doing} made the process exit with status {loss.status}."
    return submission.at(line_in(loss.stack), Finding(code, message, case=client.case))


def line_in(stack: str) -> int | None:
    """The bundle's innermost line in a stack that faulthandler printed."""
    at = _STACK_LINE.search(stack)
    return int(at[1]) if at else None


def _unstaged_file(fault: Fault, submission: Submission) -> Finding | None:
    """A finding if the missing file exists for the user, but not in the worker."""
    name = Path(fault.attributes.get("filename", "")).name
    if not (submission.path.parent / name).is_file():
        return None
    remedy = f"The server gets only the .py file. Read others with {HOW_TO_READ}."
    if submission.problem.execbench:
        remedy = "The evaluator gets only the solution's `sources`. List the file there."
    return Finding("local-file", f"{_summary(fault)} {remedy}")


def _reason(fault: Fault) -> str:
    """The line of the exception's message that says what went wrong."""
    lines = (dsl_errors.reason(fault) or fault.message).strip().splitlines() or [""]
    # Triton's compile errors open with a source excerpt and end with the reason.
    return (lines[-1] if "CompilationError" in fault.types else lines[0])[:300]


def _summary(fault: Fault) -> str:
    name = f"{fault.types[0]}: "
    return f"{name}{_reason(fault).removeprefix(name)}".rstrip(":. ") + "."


def _traceback(fault: Fault, submission: Submission) -> str:
    """The traceback from the submission's first frame on, with the user's file name and lines."""
    frames = list(fault.frames)
    while frames and not frames[0].file.endswith(STAGED):
        frames.pop(0)
    end = submission.bundle.adapter_start or math.inf
    frames = [
        frame
        for frame in frames
        if "/popcorn_kit/worker/" not in frame.file
        and not (frame.file.endswith(STAGED) and frame.line >= end)
    ]
    if not frames:
        return ""

    def entry(frame: Frame) -> str:
        is_own = frame.file.endswith(STAGED)
        file, line = submission.origin(frame.line) if is_own else (frame.file, frame.line)
        return f'  File "{file}", line {line}, in {frame.function}\n    {frame.text[:200]}'

    entries = list(map(entry, frames))
    if len(entries) > 12:
        entries[5:-5] = [f"  [{len(entries) - 10} frames left out]"]
    last = f"{fault.types[0]}: {fault.message[:2000]}".rstrip()
    return "\n".join(["Traceback (most recent call last):", *entries, last])
