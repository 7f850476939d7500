"""List a submission's SASS or PTX beside its source lines. No GPU is needed."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.cuda.gpus import SM, canonical_gpu, cards_of
from popcorn_kit.engine.evaluate import interruptible, running
from popcorn_kit.engine.lines import countable_case, launch_briefly, list_code
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.errors import KitError
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import Assembly, Listing
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission


def asm(
    path: str | Path,
    options: Options | None = None,
    *,
    gpu: str | None = None,
    ptx: bool = False,
    case: str = "scored",
) -> Assembly:
    """`case` decides the launches, and so the occupancy and how Triton specialises its kernels."""
    options = (options or Options()).for_emulator
    submission = read_submission(Path(path), options.problem)
    if gpu is not None:
        if not (cards := cards_of([canonical_gpu(gpu) or ""])):
            raise KitError(f"Unknown NVIDIA GPU {gpu!r}. Choose one of: {', '.join(SM)}.")
        submission = replace(submission, chosen_card=cards[0])
    spec, builder = (
        submission.problem.case(case),
        ResultBuilder(submission, options, official=False),
    )
    listings: list[Listing] = []
    if submission.flaw:
        builder.add([submission.flaw])
    else:
        with interruptible(builder), running(builder) as session:
            session.load()
            if not session.why_not_callable:
                builder.add(
                    launch_briefly(session, countable_case(session, spec, case == "scored"))
                )
            listings = list_code(session, ptx)
    if not listings and all(each.effect == "warn" for each in builder.findings):
        message = "The file has compiled no CUDA or Triton kernel, so there is no code to show."
        builder.add([Finding("check-skipped", message, "not-run")])
    return Assembly(builder.result(), submission.gpu, "ptx" if ptx else "sass", tuple(listings))
