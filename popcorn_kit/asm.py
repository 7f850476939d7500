"""List a submission's SASS or PTX beside its source lines. No GPU is needed."""

from pathlib import Path

from popcorn_kit.engine.lines import countable_case, launch_briefly, list_code
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.runner import interruptible, running
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.verdict import findings_of, result_of
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import Assembly, Listing
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission

__all__ = ["Assembly", "Options", "RunContext", "asm"]


def asm(
    path: str | Path,
    options: Options | None = None,
    *,
    gpu: str | None = None,
    ptx: bool = False,
    case: str = "scored",
    context: RunContext | None = None,
) -> Assembly:
    """`case` decides the launches, and so the occupancy and how Triton specialises its kernels."""
    options = (options or Options()).for_emulator
    submission = read_submission(Path(path), options.problem).for_card(gpu)
    submission.problem.case(case)  # a malformed one is refused before the build
    log = Log(submission, options, context or RunContext())
    listings: list[Listing] = []
    if submission.flaw:
        log.note(submission.flaw)
    else:
        with interruptible(log), running(log) as session:
            reason = session.route().why_not_callable
            if reason and reason.code == "needs-hardware":
                raise StoppedError([reason])
            session.load(line_info=True)
            if not reason:
                log.note(*launch_briefly(session, countable_case(session, case)))
            listings = list_code(session, ptx)
    if not listings and all(each.effect == "warn" for each in findings_of(log)):
        message = "The file has compiled no CUDA or Triton kernel, so there is no code to show."
        log.note(Finding("check-skipped", message, "not-run"))
    return Assembly(result_of(log), submission.gpu, "ptx" if ptx else "sass", tuple(listings))
