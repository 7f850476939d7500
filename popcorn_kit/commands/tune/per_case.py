"""A search for each scored case, and one file that chooses among the winners by its input."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.files import require_python_name, require_writable, write_atomically
from popcorn_kit.commands.pack import with_canonical_header
from popcorn_kit.commands.tune.objectives import asked_cases, selecting
from popcorn_kit.commands.tune.plan import Plan
from popcorn_kit.commands.tune.run import Tuned, template_of, tune_submission
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.plans.launches import with_own_kernels
from popcorn_kit.engine.sampling.samples import time_scored
from popcorn_kit.engine.session import open_session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.errors import KitError
from popcorn_kit.history.journal import Journal
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.result import Result
from popcorn_kit.model.tuning import Tuning, variant_name
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission, read_submission
from popcorn_kit.source.submission.merge import UNMERGEABLE, Choice, Features, merged
from popcorn_kit.source.submission.reading import submission_of

_SLOWER = 1.15  # beyond the noise between two processes


@dataclass(frozen=True)
class TunedPerCase:
    tunings: tuple[Tuning, ...]  # one for each group of cases whose inputs look alike
    result: Result | None = None  # the check of the merged file; None if a search had no winner
    output: Path | None = None  # None if nothing was written


def tune_per_case(
    path: str | Path,
    output: str | Path | None = None,
    options: Options | None = None,
    plan: Plan | None = None,
    journal: Journal | None = None,
    *,
    force: bool = False,
    observe: Callable[[Tuning], None] = lambda tuning: None,
) -> TunedPerCase:
    """Share the budget among the cases, and write the merged file if it passes its check.

    `observe` gets each search as soon as it has ended.
    """
    path = Path(path)
    output = None if output is None else Path(output)
    options, plan = options or Options(), plan or Plan()
    original = read_submission(path, options.problem)
    output = output or path.with_name(f"{path.stem}_per_case.py")
    base = original.with_edits(template_of(original).base())
    _require_usable(original, output, plan, force)
    inputs = _inputs(original, options, plan)
    expressions = _telling_apart([features for _, features in inputs])
    groups: dict[tuple[str, ...], list[Spec]] = defaultdict(list)
    for spec, features in inputs:
        groups[tuple(features[each] for each in expressions)].append(spec)

    tunings, winners = [], []
    for number, (values, specs) in enumerate(groups.items(), 1):
        cases = list(map(format_spec, specs))
        options.progress(LongWait(f"tuning: case {number} of {len(groups)}, {cases[0]}"))
        own_plan = replace(plan, cases=cases, budget=plan.budget / len(groups))
        tuned = tune_submission(original, options, own_plan, journal)
        tunings.append(tuned.tuning)
        observe(tuned.tuning)
        if not tuned.tuning.finalists and (tuned.tuning.findings or not tuned.tuning.base_us):
            return TunedPerCase(tuple(tunings))
        if tuned.tuning.has_clear_gain:
            winners.append((tuned, dict(zip(expressions, values, strict=True))))

    text = base.bundle.text
    text = merged(text, _choices(winners), expressions) if winners else text
    problem = selecting(original, plan).problem
    gpu = problem.gpu(next(iter(original.named_gpus), problem.default_gpu))
    packed = with_canonical_header(submission_of(output, text.encode(), problem), gpu)
    packed = submission_of(output, packed.bundle.text.encode(), problem)
    options.progress(LongWait("tuning: checking the merged file"))
    result = evaluate(packed, options, time_scored, official_only=plan.official_only)
    lost = (finding for tuned, _ in winners for finding in _lost_gains(tuned.tuning, result))
    result = replace(result, findings=(*result.findings, *lost))
    if not result.is_accepted(plan.official_only):
        return TunedPerCase(tuple(tunings), result)
    _require_usable(original, output, plan, force)
    write_atomically(output, packed.bundle.text.encode())
    return TunedPerCase(tuple(tunings), result, output)


def _require_usable(original: Submission, output: Path, plan: Plan, force: bool) -> None:
    if plan.weighted or not plan.has_final:
        raise KitError("--per-case needs a winner for each case. Drop --weighted and --no-final.")
    if original.entry != "custom_kernel":
        raise KitError("--per-case chooses by the input of custom_kernel, which this file lacks.")
    if shared := UNMERGEABLE.search(original.bundle.text):
        raise KitError(
            f"--per-case cannot put variants that use {shared[0]} in one file, since they would "
            "share its names. Do without it, or tune with --case and choose in your own code."
        )
    require_python_name(output)
    if output.resolve() in {each.resolve() for each in original.sources}:
        raise KitError(f"{output} is the submission's own source. Name another file with -o.")
    require_writable(output, force, "Name another file with -o")


def _inputs(original: Submission, options: Options, plan: Plan) -> list[tuple[Spec, Features]]:
    """The cases to tune for, with their inputs' features. A fallback's cases are left out."""
    base = original.with_edits(template_of(original).base())
    with open_session(selecting(base, plan), options) as session:
        asked = asked_cases(original.problem, plan)
        if reason := session.route().why_not_callable:
            raise KitError(f"--per-case must see the cases' inputs. {reason.message}")
        with session.client.exclusive():
            specs = [
                case.spec
                for case in session.sizes.fitting(
                    asked or original.problem.scored, session.sizes.limit()
                )
            ]
            if not specs:
                raise KitError(
                    "None of the cases fits this device. Name a smaller one with --case."
                )
            if not asked and original.has_kernels:
                with suppress(StoppedError):  # the search's own check will report it
                    session.load()
                    specs = list(with_own_kernels(session, specs)) or specs
            return [
                (spec, session.client.query(p.Describe(spec), p.Described).features)
                for spec in session.progress("reading the inputs", specs)
            ]


def _telling_apart(inputs: Sequence[Features]) -> list[str]:
    """A few expressions that separate the inputs as well as all would. Each costs time per call."""
    common = [each for each in inputs[0] if all(each in features for features in inputs)]

    def groups(expressions: Sequence[str]) -> int:
        return len({tuple(features[each] for each in expressions) for features in inputs})

    chosen: list[str] = []
    for expression in common:
        if groups([*chosen, expression]) > groups(chosen):
            chosen.append(expression)
    return chosen or common


def _choices(winners: Sequence[tuple[Tuned, Features]]) -> list[Choice]:
    choices: dict[str, Choice] = {}
    for tuned, features in winners:
        assert tuned.tuning.best is not None
        label = variant_name(tuned.tuning.knobs, tuned.tuning.best.knobs)
        text = tuned.original.with_edits(tuned.edits).bundle.text
        known = choices.get(label, Choice(label, text, ()))
        choices[label] = replace(known, inputs=(*known.inputs, features))
    return list(choices.values())


def _lost_gains(tuning: Tuning, merged_result: Result) -> Iterator[Finding]:
    """Warn of each case on which the merged file is clearly slower than its winner was alone."""
    alone = {format_spec(each.spec): each.median_us for each in tuning.result.benchmarks}
    for timed in merged_result.benchmarks:
        before = alone.get(format_spec(timed.spec), timed.median_us)
        if timed.median_us > _SLOWER * before:
            message = (
                f"The merged file takes {timed.median_us:,.2f} µs, and the winner alone took "
                f"{before:,.2f}. Look for a global setting that the variants change."
            )
            yield Finding("no-gain", message, "warn", file=merged_result.file, case=timed.spec)
