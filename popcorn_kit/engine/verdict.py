"""The result of a run, as a pure function of its log."""

import math
from collections.abc import Iterator
from dataclasses import replace

from popcorn_kit.engine.coverage import cases_in, coverage_of, extent_of
from popcorn_kit.engine.explain.builds import swallowed_errors, wrong_gpu
from popcorn_kit.engine.explain.emulation import with_tolerance_note
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.sol_score import sol_score_of
from popcorn_kit.engine.steps import Step
from popcorn_kit.model.cases import distinct, format_spec
from popcorn_kit.model.coverage import ENDED_EARLY, TOO_MUCH_WORK
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Benchmark, Margin, Result
from popcorn_kit.model.score_basis import Caveat
from popcorn_kit.model.stats import RANKINGS

_REPORTED_ONCE = ("patched-harness", "no-custom-kernel")
_FAILED_BUILD_CODES = ("compile-error", "missing-dependency", "machine-error")
_SANITIZER_CODES = ("memcheck", "racecheck", "initcheck")
# One case in a fresh process is not enough to show these.
_NEEDS_WHOLE_RUN = (
    *("order-dependent", "side-stream", "below-floor", "never-launched", "reused-output"),
    *("case-skipped", "check-skipped", "interrupted", "evaluator-failed"),
)


def result_of(log: Log, official_only: bool = False) -> Result:
    submission, problem = log.submission, log.submission.problem
    findings, right = findings_of(log), differences_of(log)
    wrong = [f.difference for f in findings if f.difference and f.effect != "warn"]
    extents = [(spec, extent_of(log, spec)) for spec in cases_in(log)]
    skipped = tuple(spec for spec, extent in extents if extent.reason not in (None, ENDED_EARLY))
    missed = [spec for step, each in log.entries if each.failures for spec in step.covers]
    result = Result(
        file=str(submission.path),
        problem=problem.name,
        board=problem.board,
        source_sha256=submission.sha256,
        findings=findings,
        environment=log.environment,
        cases_run=sum(e.name == "whole" and spec not in missed for spec, e in extents),
        target=log.options.target if log.environment else None,
        cases_skipped=len(skipped),
        tolerance_used=max((each.tolerance_used for each in right), default=None),
        benchmarks=benchmarks_of(log),
        launches=log.launches,
        resources=tuple(each for build in log.builds for each in build.resources),
        output=log.output,
        builds=tuple(step for build in log.builds for step in build.steps),
        cold_import_s=log.cold_import_s,
        largest_difference=max(
            (d.max_abs for d in wrong or right if not d.is_poisoned), default=None
        ),
        score_basis=problem.score_basis,
        sources=submission.kept_sources,
        selection=problem.selection or None,
        skipped=skipped or None,
        coverage=coverage_of(log, log.scope) if log.scope else None,
        margins=tuple(_margins(log)) or None,
    )
    result = _with_score(result, log) if result.is_accepted(official_only) else result
    return replace(result, sol=sol_score_of(result, problem.bounds)) if problem.bounds else result


def findings_of(log: Log) -> tuple[Finding, ...]:
    found = list(log.static)
    for step, outcome in log.standing():
        for finding in outcome.findings:
            if (judged := _judged(finding, step, log)) and not _is_repeat(judged, found):
                found.append(judged)
    found[len(log.static) :] = _with_build_findings(found[len(log.static) :], log)
    note = log.submission.problem.tolerance_note
    return tuple(_with_replay(with_tolerance_note(each, note), log) for each in found)


def differences_of(log: Log) -> list[Difference]:
    """How close the right results on legal inputs came to the tolerance."""
    outcomes = (outcome for step, outcome in log.standing() if not step.excuse)
    return [each.observation.difference for each in outcomes if each.observation.difference]


def _margins(log: Log) -> Iterator[Margin]:
    """For each official case that passed: the most tolerance used, and the checker's report."""
    seen = [(step.spec, outcome.observation) for step, outcome in log.standing() if outcome.passed]
    failed = [step.spec for step, _ in log.failed()]
    for spec in distinct(log.submission.problem.judged):
        own = [observation for case, observation in seen if case == spec]
        shares = [each.difference.tolerance_used for each in own if each.difference]
        used = max((share for share in shares if not math.isnan(share)), default=None)
        report = next((each.checker_report for each in own if each.checker_report), "")
        if spec not in failed and (used is not None or report):
            yield Margin(spec, used, report)


def benchmarks_of(log: Log) -> tuple[Benchmark, ...]:
    """The run's benchmarks. If an evaluator's phase has reported times, only those are scored."""
    timed = [
        each
        for step, outcome in log.entries
        if step.kind == "timing"
        for each in outcome.benchmarks
    ]
    if reported := _evaluators_times(log):
        own = {format_spec(each.spec): each for each in timed}
        # The host's part is known for the kit's samples, and not for the phase's.
        timed = [
            replace(
                own.pop(format_spec(each.spec), each),
                reported=each.reported,
                own=None,
                waits_us=None,
            )
            for each in reported
        ]
        timed += [replace(each, scored=False) for each in own.values()]
    problem = log.submission.problem
    order = [*problem.benchmarks, *problem.tests, *(each.spec for each in timed)]
    return tuple(sorted(timed, key=lambda each: order.index(each.spec)))


def _evaluators_times(log: Log) -> list[Benchmark]:
    return [
        each
        for step, outcome in log.entries
        if step.kind == "public"
        for each in outcome.benchmarks
    ]


def _judged(finding: Finding, step: Step, log: Log) -> Finding | None:
    """The finding with the effect that its step gives it, or None if the coverage reports it."""
    if finding.code == "patched-harness":  # on whichever step it shows
        return replace(finding, official=finding.cause != "may-pass-on-server")
    if finding.effect == "not-run" and step.excuse:
        return None
    if finding.code == "case-skipped" and log.scope and step.kind != "load":
        if step.covers or finding.cause == TOO_MUCH_WORK:
            return None
        return replace(finding, effect="warn", message=f"A check was left out. {finding.message}")
    if finding.effect == "fail" and step.excuse:
        finding = replace(finding, effect="warn", message=f"{finding.message} {step.excuse}")
    is_official = step.is_official and finding.cause != "may-pass-on-server"
    return replace(finding, official=is_official, trigger=finding.trigger or step.trigger)


def _is_repeat(finding: Finding, earlier: list[Finding]) -> bool:
    """Whether the finding is reported already. One obstacle often stops many cases."""
    if finding.code in _REPORTED_ONCE:
        return any(each.code == finding.code for each in earlier)
    if finding.effect == "not-run" or finding.code == "case-skipped":
        return any((each.code, each.message) == (finding.code, finding.message) for each in earlier)
    return finding in earlier


def _with_build_findings(findings: list[Finding], log: Log) -> list[Finding]:
    here = log.environment
    if all(each.code not in _FAILED_BUILD_CODES for each in findings):
        findings = [*findings, *swallowed_errors(log.builds, log.submission)]
    if here is None or (mismatch := wrong_gpu(log.builds, here, log.submission)) is None:
        return findings
    others = [each for each in findings if each.code != "wrong-gpu"]
    if here.device != "cuda":
        return [*others, mismatch]
    if others == findings and all(each.effect != "fail" for each in findings):
        return [*findings, replace(mismatch, effect="warn")]  # that code was never needed
    if mismatch.effect == "warn":  # this build runs here, so it does not explain a refusal
        return [*findings, mismatch]
    # The launch failed, so the numbers mean nothing.
    return [*(each for each in others if each.effect != "fail"), mismatch]


def _with_score(result: Result, log: Log) -> Result:
    problem, is_reported = log.submission.problem, bool(_evaluators_times(log))
    means = [each.mean_us for each in result.benchmarks if each.scored]
    if is_reported:  # the evaluator may rank fewer cases than it was given
        is_complete = problem.selected(problem.scored) == problem.scored
    else:
        is_complete = len(means) == len(problem.scored)
    if not is_complete or any(extent_of(log, spec).reason for spec in problem.scored):
        return result
    basis = replace(problem.score_basis, caveats=tuple(_caveats(result, is_reported)))
    return replace(result, score_us=RANKINGS[problem.ranking_by](means), score_basis=basis)


def _caveats(result: Result, is_reported: bool) -> Iterator[Caveat]:
    """The reasons why a score ranks apart from the scores of full checks."""
    if result.verdict == "fail":  # it must count against the source in every ranking
        return
    if result.clock_note and not is_reported:
        yield "kit-timer"
    if result.selection:
        yield "selected-cases"
    elif result.official != "pass":
        yield "partial-check"


def _with_replay(finding: Finding, log: Log) -> Finding:
    path, problem, options = log.submission.path, log.submission.problem, log.options
    only = [word for spec in problem.selection for word in ("--case", format_spec(spec))]
    only += ["--full"] * options.full
    card = ["--gpu", chosen] if (chosen := log.submission.chosen_card) else []
    # `pk diff` keeps no outputs, and would run a sampled case whole, which can take hours.
    is_beyond_diff = any(
        step.kind in ("sample", "kept-outputs") and step.spec == finding.case and outcome.findings
        for step, outcome in log.entries
    )
    needs_whole_run = is_beyond_diff or finding.code in _NEEDS_WHOLE_RUN
    if finding.code in _SANITIZER_CODES:
        replay = options.command("check", path, "--sanitize", *only, *card)
    elif finding.case and problem.needs_custom_kernel and not needs_whole_run:
        replay = options.command("diff", path, "--case", format_spec(finding.case), *card)
    else:
        replay = options.command("check", path, *only, *card)
    return replace(finding, file=finding.file or str(path), replay=replay)
