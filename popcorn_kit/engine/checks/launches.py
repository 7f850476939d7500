"""What really ran on the GPU, and whether the time that it took is possible."""

from collections.abc import Sequence
from math import inf

from popcorn_kit.base.cuda.source_text import kernel_names, without_conditionals
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Effect, Finding
from popcorn_kit.model.result import Launch


def check_floor(session: Session, builder: ResultBuilder) -> None:
    """Report times too short for reading the input from DRAM, which a cold L2 makes necessary.

    Only a contract says how much of the input must be read, so without one this only warns.
    """
    peak = session.client.environment.peak_bytes_per_s
    has_contract = session.problem.has_contract
    cases = session.client.inspect(benchmark.spec for benchmark in builder.benchmarks)
    for benchmark, case in zip(builder.benchmarks, cases, strict=True):
        time_us = min(benchmark.median_us, benchmark.mean_us if benchmark.reported else inf)
        cached = (
            session.client.environment.l2_bytes if benchmark.reported else 0
        )  # it may stay warm
        if peak and time_us < (floor_us := (case.read_bytes - cached) / peak * 1e6):
            caveat = "" if has_contract else ", unless part of the input is not needed"
            message = (
                f"{time_us:.1f} µs is less than the {floor_us:.1f} µs that reading the input takes "
                f"at the memory's peak rate, so the work happens outside the timed call{caveat}."
            )
            effect: Effect = "fail" if has_contract else "warn"
            builder.add([Finding("below-floor", message, effect, case=case.spec)])


def check_launches(session: Session, builder: ResultBuilder, others: Sequence[Spec]) -> None:
    """Warn of kernels that never launch: trace the timed cases, then `others`, until all have."""
    problem = session.problem
    cases = session.runnable(problem.timed) or session.runnable(problem.judged)[-1:]
    if not cases:
        return
    *earlier, main = (case.spec for case in cases)
    for spec in (main, *earlier):
        response = session.run(p.Trace(spec))
        builder.add(response.findings)
        launches = response.observation.launches
        own = [*_kernels(session), *session.submission.triton_kernels]
        is_fallback = bool(own) and _unlaunched(own, launches) == own
        if spec is main or not is_fallback:
            builder.launches = launches
        if response.findings:
            return
        if not is_fallback:
            break
    else:
        which = "any scored case" if earlier else "the scored case"
        which = "a case that was timed" if problem.selection else which
        message = (
            f"None of the file's kernels ({', '.join(own)}) runs on {which}, "
            "so its time is that of a fallback. Check the conditions that choose the kernel."
        )
        builder.add([Finding("never-launched", message, "warn", case=main)])
        return
    missing = _unlaunched(_compiled_kernels(session), launches)
    for spec in others:
        if not missing:
            return
        missing = _unlaunched(missing, session.run(p.Trace(spec)).observation.launches)
    if missing and not problem.selection:
        message = f"Compiled, but not launched on any case: {', '.join(missing)}."
        builder.add([Finding("never-launched", message, "warn")])


def check_emulated_launches(session: Session, builder: ResultBuilder) -> None:
    """Report the kernels that no case has run. If that is all of them, a pass would say little."""
    launched = session.emulated_kernels
    missing = [name for name in _compiled_kernels(session) if name not in launched]
    if not launched:
        has_skipped = any(finding.code == "case-skipped" for finding in builder.findings)
        message = "None of the file's kernels ran on the cases that fit, so they are unchecked."
        effect: Effect = "not-run" if has_skipped or session.submission.has_cuda else "warn"
        builder.findings.append(Finding("never-launched", message, effect, official=True))
    elif missing and not session.problem.selection:
        message = f"Compiled, but not launched on any case that fits: {', '.join(missing)}."
        builder.add([Finding("never-launched", message, "warn")])


def _kernels(session: Session) -> list[str]:
    return [name for build in session.client.builds for name in kernel_names(build.cuda_source)]


def _compiled_kernels(session: Session) -> list[str]:
    """Those that are surely compiled. One under an `#if` may be for another GPU."""
    sources = (without_conditionals(build.cuda_source) for build in session.client.builds)
    return [name for source in sources for name in kernel_names(source)]


def _unlaunched(names: list[str], launches: Sequence[Launch]) -> list[str]:
    launched = {launch.name.rpartition("::")[2] for launch in launches}
    return [name for name in names if name not in launched]
