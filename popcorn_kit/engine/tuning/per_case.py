"""Telling the cases of a search apart, and merging their winners."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from popcorn_kit.engine.plans.launches import with_own_kernels
from popcorn_kit.engine.session import open_session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.tuning.objectives import asked_cases, selecting
from popcorn_kit.engine.tuning.run import Tuned, template_of
from popcorn_kit.engine.tuning.search_plan import SearchPlan
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host_time import OwnTime, on_one_host
from popcorn_kit.model.result import Benchmark, Result
from popcorn_kit.model.tuning import Tuning, variant_name
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.merge import Choice, Features

_SLOWER = 1.15  # beyond the noise between two processes


def case_inputs(
    original: Submission, options: Options, context: RunContext, plan: SearchPlan
) -> list[tuple[Spec, Features]]:
    """The cases to tune for, with their inputs' features. Cases without own kernels are omitted."""
    base = original.with_edits(template_of(original).base())
    with open_session(selecting(base, plan), options, context) as session:
        asked = asked_cases(original.problem, plan)
        if reason := session.route().why_not_callable:
            raise KitError(f"--per-case must see the cases' inputs. {reason.message}")
        specs = [
            case.spec
            for case in session.sizes.fitting(
                asked or original.problem.scored, session.sizes.limit()
            )
        ]
        if not specs:
            raise KitError("None of the cases fits this device. Name a smaller one with --case.")
        if not asked and original.has_kernels:
            with suppress(StoppedError):  # the search's own check will report it
                session.load()
                specs = list(with_own_kernels(session, specs)) or specs
        return [
            (spec, session.client.query(p.Describe(spec), p.Described).features)
            for spec in session.progress("reading the inputs", specs)
        ]


def distinguishing_expressions(inputs: Sequence[Features]) -> list[str]:
    """A few expressions that separate the inputs as well as all would. Each costs time per call."""
    common = [each for each in inputs[0] if all(each in features for features in inputs)]

    def groups(expressions: Sequence[str]) -> int:
        return len({tuple(features[each] for each in expressions) for features in inputs})

    chosen: list[str] = []
    for expression in common:
        if groups([*chosen, expression]) > groups(chosen):
            chosen.append(expression)
    return chosen or common


def choices(winners: Sequence[tuple[Tuned, Features]]) -> list[Choice]:
    choices: dict[str, Choice] = {}
    for tuned, features in winners:
        assert tuned.tuning.best is not None
        label = variant_name(tuned.tuning.knobs, tuned.tuning.best.knobs)
        text = tuned.original.with_edits(tuned.edits).entry_text
        known = choices.get(label, Choice(label, text, ()))
        choices[label] = replace(known, inputs=(*known.inputs, features))
    return list(choices.values())


def lost_gains(tuning: Tuning, merged_result: Result) -> Iterator[Finding]:
    """Warn of each case on which the merged file is clearly slower than its winner was alone."""
    alone = {format_spec(each.spec): each for each in tuning.result.benchmarks}
    for timed in merged_result.benchmarks:
        pair = alone.get(format_spec(timed.spec), timed), timed
        before, merged = on_one_host(list(map(_own_time, pair)))
        if merged > _SLOWER * before:
            message = (
                f"The merged file takes {merged:,.2f} µs, and the winner alone took "
                f"{before:,.2f}. Look for a global setting that the variants change."
            )
            yield Finding("no-gain", message, "warn", file=merged_result.file, case=timed.spec)


def _own_time(timed: Benchmark) -> OwnTime:
    return timed.own or OwnTime(timed.median_us, 0)
