"""What really ran on the GPU, and whether the time that it took is possible."""

from collections.abc import Sequence
from math import inf

from popcorn_kit import protocol as p
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.cuda_text import kernel_names
from popcorn_kit.findings import Effect, Finding
from popcorn_kit.records import Launch
from popcorn_kit.session import Session
from popcorn_kit.specs import Spec


def check_floor(session: Session, ledger: Ledger) -> None:
    """L2 is cold, so the input must cross the memory bus. A contract says how much must."""
    peak, has_contract = session.link.environment.peak_bytes_per_s, session.problem.has_contract
    cases = session.link.inspect(benchmark.spec for benchmark in ledger.benchmarks)
    for benchmark, case in zip(ledger.benchmarks, cases, strict=True):
        time_us = min(benchmark.median_us, benchmark.mean_us if benchmark.reported else inf)
        if peak and time_us < (floor_us := case.read_bytes / peak * 1e6):
            doubt = "" if has_contract else ", unless part of the input is not needed"
            message = (
                f"{time_us:.1f} µs is less than the {floor_us:.1f} µs that reading the input takes "
                f"at the memory's peak rate, so the work happens outside the timed call{doubt}."
            )
            effect: Effect = "fail" if has_contract else "warn"
            ledger.add([Finding("below-floor", message, effect, case=case.spec)])


def check_launches(session: Session, ledger: Ledger, others: Sequence[Spec]) -> None:
    """Trace the scored case, then other cases for as long as a compiled kernel has not shown up."""
    problem = session.problem
    cases = session.runnable(problem.scored) or session.runnable(problem.tests)
    if not cases:
        return
    main = cases[-1].spec
    outcome = session.run(p.Trace(main))
    ledger.add(outcome.findings)
    ledger.launches = outcome.seen.launches
    if outcome.findings:
        return
    compiled = [name for build in session.link.builds for name in kernel_names(build.cuda_source)]
    own = [*compiled, *session.submission.triton_kernels]
    if own and _unlaunched(own, ledger.launches) == own:
        message = (
            f"None of the file's kernels ({', '.join(own)}) runs on the scored case, "
            "so its time is that of a fallback. Check the conditions that choose the kernel."
        )
        ledger.add([Finding("never-launched", message, "warn", case=main)])
        return
    missing = _unlaunched(compiled, ledger.launches)
    for spec in others:
        if not missing:
            return
        missing = _unlaunched(missing, session.run(p.Trace(spec)).seen.launches)
    if missing:
        message = f"Compiled, but not launched on any case: {', '.join(missing)}."
        ledger.add([Finding("never-launched", message, "warn")])


def _unlaunched(names: list[str], launches: Sequence[Launch]) -> list[str]:
    launched = {launch.name.rpartition("::")[2] for launch in launches}
    return [name for name in names if name not in launched]
