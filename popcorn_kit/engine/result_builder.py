"""Collecting the findings and times of one evaluation into a Result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from popcorn_kit.engine.explain.builds import swallowed_errors, wrong_gpu
from popcorn_kit.engine.explain.emulation import with_tolerance_note, without_rounding_failures
from popcorn_kit.engine.explain.slow_build import import_seconds, slow_build
from popcorn_kit.engine.session import Response, Session
from popcorn_kit.model.cases import Spec, distinct, format_spec
from popcorn_kit.model.findings import UNSCORED, Finding
from popcorn_kit.model.result import (
    Benchmark,
    BuildStep,
    Environment,
    KernelResources,
    Launch,
    Result,
)
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

_REPORTED_ONCE = ("patched-harness", "no-custom-kernel")
_SANITIZER_CODES = ("memcheck", "racecheck", "initcheck")
# One case in a fresh process is not enough to show these.
_NEEDS_WHOLE_RUN = (
    *("order-dependent", "side-stream", "below-floor", "never-launched"),
    *("case-skipped", "check-skipped", "interrupted", "evaluator-failed"),
)
_UNKNOWN_ON_SERVER = Finding(
    "check-skipped",
    "A GPU may hide that fault, so the server's verdict is not known.",
    "not-run",
    official=True,
)


@dataclass
class ResultBuilder:
    submission: Submission
    options: Options
    static: list[Finding] = field(default_factory=list)  # from the server's rules
    findings: list[Finding] = field(default_factory=list)  # from running the submission
    official: bool = True  # whether the server, too, would see what is being run now
    # Whether the whole evaluator has passed the file, and has timed it. The kit's own calls then
    # change neither the official verdict nor the score.
    has_evaluators_verdict: bool = False
    has_evaluators_times: bool = False
    has_passed_checker: bool = False  # on every judged case, with public and secret seeds
    environment: Environment | None = None
    cases_run: int = 0
    cases_skipped: int = 0
    skipped_edges: list[Spec] = field(default_factory=list)  # too large, and without a finding
    tolerance_used: float | None = None
    max_passing_error: float | None = None  # among results within the tolerance
    benchmarks: list[Benchmark] = field(default_factory=list)
    launches: tuple[Launch, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    output: str = ""
    builds: tuple[BuildStep, ...] = ()
    cold_import_s: float | None = None
    last_case: Spec | None = None
    phase: str | None = None  # the evaluator phase that is running

    @property
    def has_failed(self) -> bool:
        return any(finding.effect == "fail" for finding in self.findings)

    @property
    def judged_findings(self) -> list[Finding]:
        """The findings, with errors of rounding left undecided where this device cannot judge."""
        here, is_tight = self.environment, self.submission.problem.tolerance_note
        if here and here.device == "cpu" and (is_tight or here.emulated):
            return without_rounding_failures(self.findings)
        return self.findings

    def is_official(self, spec: Spec) -> bool:
        """Whether the kit's calls on this case stand for the server's."""
        problem = self.submission.problem
        return not self.has_evaluators_verdict and spec in (*problem.tests, *problem.scored)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            known = [each.code for each in (*self.static, *self.findings)]
            if finding.code not in _REPORTED_ONCE or finding.code not in known:
                # The server does not notice a patched harness, so that run would pass there.
                is_official = self.official and finding.code != "patched-harness"
                if is_official and finding.cause == "hidden":
                    self.findings += [finding, _UNKNOWN_ON_SERVER]
                elif (marked := replace(finding, official=is_official)) not in self.findings:
                    self.findings.append(marked)

    def add_times(self, timed: Benchmark) -> None:
        """Add a case's times. If the whole evaluator has given some, only those are scored."""
        if not self.has_evaluators_times:
            self.benchmarks.append(timed)
            return
        for index, known in enumerate(self.benchmarks):
            if known.spec == timed.spec and not known.samples_us:
                self.benchmarks[index] = replace(timed, reported=known.reported)
                return
        self.benchmarks.append(replace(timed, scored=False))

    def record_margin(self, response: Response) -> None:
        """Track how close the passing results come to the tolerance."""
        if difference := response.observation.difference:
            self.tolerance_used = max(self.tolerance_used or 0, difference.tolerance_used)
            self.max_passing_error = max(self.max_passing_error or 0, difference.max_abs)

    def close(self, session: Session) -> None:
        """Collect the session's environment, output and builds, however it ended."""
        client = session.client
        self.environment, self.output = client.environment, client.worker.printed
        self.last_case = client.case
        self.resources = tuple(each for build in client.builds for each in build.resources)
        self.builds = tuple(step for build in client.builds for step in build.steps)
        self.cold_import_s = import_seconds(client)
        self.findings += slow_build(client)
        if all(each.code not in ("compile-error", "missing-dependency") for each in self.findings):
            self.findings += swallowed_errors(client.builds, self.submission)
        mismatch = wrong_gpu(client.builds, client.environment, self.submission)
        if mismatch is None:
            return
        others = [each for each in self.findings if each.code != "wrong-gpu"]
        if client.on_gpu and others == self.findings and not self.has_failed:
            mismatch = replace(mismatch, effect="warn")  # that code was never needed
        elif client.on_gpu and mismatch.effect != "warn":
            # The launch failed, so the numbers mean nothing.
            others = [each for each in others if each.effect != "fail"]
        elif client.on_gpu:  # this build runs here, so it does not explain the driver's refusal
            others = self.findings
        self.findings = [*others, mismatch]

    def result(self, official_only: bool = False) -> Result:
        submission, problem = self.submission, self.submission.problem
        note = problem.tolerance_note
        findings = [with_tolerance_note(each, note) for each in self.judged_findings]
        wrong = [f.difference.max_abs for f in findings if f.difference and f.effect != "warn"]
        skipped = [f.case for f in findings if f.code == "case-skipped" and f.case]
        findings += self._without_official_verdict(findings, skipped)
        result = Result(
            file=str(submission.path),
            problem=problem.name,
            board=problem.board,
            source_sha256=submission.sha256,
            findings=tuple(map(self._with_replay, (*self.static, *findings))),
            environment=self.environment,
            cases_run=self.cases_run,
            cases_skipped=self.cases_skipped,
            tolerance_used=self.tolerance_used,
            benchmarks=tuple(self.benchmarks),
            launches=self.launches,
            resources=self.resources,
            output=self.output,
            builds=self.builds,
            cold_import_s=self.cold_import_s,
            largest_difference=max(wrong, default=self.max_passing_error),
            scoring=problem.scoring,
            sources=submission.kept_sources,
            selection=problem.selection or None,
            skipped=distinct([*skipped, *self.skipped_edges]) or None,
        )
        means = [benchmark.mean_us for benchmark in self.benchmarks if benchmark.scored]
        is_complete = len(means) == len(problem.scored)
        if self.has_evaluators_times:  # it may rank fewer cases than it was given
            is_complete = problem.selected(problem.scored) == problem.scored
        if result.gate(official_only) == "fail" or not is_complete:
            return result
        result = replace(result, score_us=RANKINGS[problem.ranking_by](means))
        return replace(result, scoring=", ".join([problem.scoring, *self._caveats(result)]))

    def _without_official_verdict(
        self, findings: list[Finding], skipped: list[Spec]
    ) -> list[Finding]:
        """A finding if only cases that the server never runs have failed, and its own are unrun."""
        problem = self.submission.problem
        decisive = [each for each in findings if each.effect != "warn"]
        if not decisive or self.has_evaluators_verdict or any(each.official for each in decisive):
            return []
        may_recur = any(  # in the scored case, which is large and is called many times
            f.trigger == UNSCORED or f.case in problem.unscored or f.code == "stale-result"
            for f in decisive
            if f.effect == "fail"
        )
        if problem.selection and not self.has_passed_checker:
            why, remedy = "The server does not run that case", "Leave out --case."
        elif may_recur and any(spec in problem.scored for spec in skipped):
            why, remedy = "The scored case is too big here and may fail too", "Fix the error."
        else:
            return []
        message = f"{why}, so the official verdict is not known. {remedy}"
        return [replace(_UNKNOWN_ON_SERVER, message=message)]

    def _caveats(self, result: Result) -> Iterator[str]:
        """What keeps a passing score from ranking among those of full checks."""
        problem = self.submission.problem
        if result.verdict == "fail":  # it must count against the source in every ranking
            return
        if result.clock_note and not self.has_evaluators_times:
            yield "by the kit's timer"
        if problem.selection:
            yield "checked only on the cases named"

    def _with_replay(self, finding: Finding) -> Finding:
        path, problem = self.submission.path, self.submission.problem
        is_callable = problem.needs_custom_kernel
        only = [word for spec in problem.selection for word in ("--case", format_spec(spec))]
        if finding.code in _SANITIZER_CODES:
            replay = self.options.command("check", path, "--sanitize", *only)
        elif finding.case and finding.code not in _NEEDS_WHOLE_RUN and is_callable:
            replay = self.options.command("diff", path, "--case", format_spec(finding.case))
        else:
            replay = self.options.command("check", path, *only)
        return replace(finding, file=finding.file or str(path), replay=replay)
