"""Search the knobs that a submission declares in comments. See docs/tuning.md."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.files import require_python_name, require_writable, write_atomically
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.timing.samples import time_scored
from popcorn_kit.engine.tuning.objectives import selecting
from popcorn_kit.engine.tuning.per_case import (
    case_inputs,
    choices,
    distinguishing_expressions,
    lost_gains,
)
from popcorn_kit.engine.tuning.run import (
    InterruptedSearch,
    Tuned,
    parse_template,
    template_of,
    tune_submission,
)
from popcorn_kit.engine.tuning.search_plan import SearchPlan as Plan
from popcorn_kit.errors import KitError
from popcorn_kit.history.journal import Journal
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.result import Result
from popcorn_kit.model.tuning import Tuning
from popcorn_kit.options import Options
from popcorn_kit.pack import with_canonical_header
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.submission import Submission, read_submission
from popcorn_kit.source.submission.merge import UNMERGEABLE, Choice, merged
from popcorn_kit.source.submission.reading import read_sources, submission_of

__all__ = [
    "InterruptedSearch",
    "Journal",
    "Options",
    "Plan",
    "RunContext",
    "Template",
    "Tuned",
    "TunedPerCase",
    "Tuning",
    "survey",
    "tune",
    "tune_per_case",
]


@dataclass(frozen=True)
class TunedPerCase:
    tunings: tuple[Tuning, ...]  # one for each group of cases whose inputs look alike
    result: Result | None = None  # the check of the merged file; None if a search had no winner
    output: Path | None = None  # None if nothing was written


def survey(path: str | Path, problem: str | None = None) -> Template:
    """Read the knobs of a submission or of one C++ file, without building anything."""
    path = Path(path)
    template = parse_template(read_sources(path, problem), path)
    if path.suffix.lower() == ".py":  # a lone C++ file may use a knob in a header that is missing
        template.require_used()
    return template


def tune(
    path: str | Path,
    options: Options | None = None,
    plan: Plan | None = None,
    journal: Journal | None = None,
    *,
    context: RunContext | None = None,
) -> Tuned:
    """Search the knobs. A `journal` keeps trials in the history, so that none is repeated.

    Kernels that run in the emulator are only built and checked.
    """
    context, plan = context or RunContext(), plan or Plan()
    options = (options or Options()).emulating(plan.gpu)
    original = read_submission(Path(path), options.problem).for_card(plan.gpu)
    return tune_submission(original, options, context, plan, journal)


def tune_per_case(
    path: str | Path,
    output: str | Path | None = None,
    options: Options | None = None,
    plan: Plan | None = None,
    journal: Journal | None = None,
    *,
    force: bool = False,
    observe: Callable[[Tuning], None] = lambda tuning: None,
    context: RunContext | None = None,
) -> TunedPerCase:
    """Share the budget among the cases, and write the merged file if it passes its check.

    `observe` gets each search as soon as it has ended.
    """
    path = Path(path)
    output = None if output is None else Path(output)
    context, plan = context or RunContext(), plan or Plan()
    options = (options or Options()).emulating(plan.gpu)
    original = read_submission(path, options.problem).for_card(plan.gpu)
    suffix = ".json" if original.problem.execbench else ".py"
    output = output or path.with_name(f"{path.stem}_per_case{suffix}")
    base = original.with_edits(template_of(original).base())
    _require_usable(original, output, plan, force)
    inputs = case_inputs(original, options, context, plan)
    expressions = distinguishing_expressions([features for _, features in inputs])
    groups: dict[tuple[str, ...], list[Spec]] = defaultdict(list)
    for spec, features in inputs:
        groups[tuple(features[each] for each in expressions)].append(spec)

    tunings, winners = [], []
    for number, (values, specs) in enumerate(groups.items(), 1):
        cases = list(map(format_spec, specs))
        context.progress(LongWait(f"tuning: case {number} of {len(groups)}, {cases[0]}"))
        own_plan = replace(plan, cases=cases, budget=plan.budget / len(groups))
        tuned = tune_submission(original, options, context, own_plan, journal)
        tunings.append(tuned.tuning)
        observe(tuned.tuning)
        if tuned.tuning.screened_for:
            continue
        if not tuned.tuning.finalists and (tuned.tuning.findings or not tuned.tuning.base_us):
            return TunedPerCase(tuple(tunings))
        if tuned.tuning.has_clear_gain:
            winners.append((tuned, dict(zip(expressions, values, strict=True))))
    if any(each.screened_for for each in tunings):
        return TunedPerCase(tuple(tunings))

    base = replace(base, problem=selecting(original, plan).problem)
    packed, text = _merged_file(base, choices(winners), expressions, output)
    context.progress(LongWait("tuning: checking the merged file"))
    result = evaluate(packed, options, context, time_scored, official_only=plan.official_only)
    lost = (finding for tuned, _ in winners for finding in lost_gains(tuned.tuning, result))
    result = replace(result, findings=(*result.findings, *lost))
    if not result.is_accepted(plan.official_only):
        return TunedPerCase(tuple(tunings), result)
    _require_usable(original, output, plan, force)
    write_atomically(output, text.encode())
    return TunedPerCase(tuple(tunings), result, output)


def _merged_file(
    base: Submission, variants: list[Choice], expressions: list[str], output: Path
) -> tuple[Submission, str]:
    """The submission to check, and its text."""
    problem = base.problem
    if problem.execbench:
        # Other submissions need not wait for pydantic.
        from popcorn_kit.source.submission.merged_solution import merged_solution

        return merged_solution(base, variants, expressions, output)
    text = merged(base.bundle.text, variants, expressions) if variants else base.bundle.text
    gpu = problem.gpu(next(iter(base.named_gpus), problem.default_gpu))
    packed = with_canonical_header(submission_of(output, text.encode(), problem), gpu)
    packed = submission_of(output, packed.bundle.text.encode(), problem)
    return packed, packed.bundle.text


def _require_usable(original: Submission, output: Path, plan: Plan, force: bool) -> None:
    if plan.weighted or not plan.has_final:
        raise KitError("--per-case needs a winner for each case. Drop --weighted and --no-final.")
    if original.problem.execbench:
        from popcorn_kit.source.submission.merged_solution import require_mergeable

        require_mergeable(original, template_of(original), output)
    elif original.entry == "custom_kernel":
        require_python_name(output)
    else:
        raise KitError("--per-case chooses by the input of custom_kernel, which this file lacks.")
    if shared := UNMERGEABLE.search(original.bundle.text):
        raise KitError(
            f"--per-case cannot put variants that use {shared[0]} in one file, since they would "
            "share its names. Do without it, or tune with --case and choose in your own code."
        )
    if original.has_file(output):
        raise KitError(f"{output} is the submission's own source. Name another file with -o.")
    require_writable(output, force, "Name another file with -o")
