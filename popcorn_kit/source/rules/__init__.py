"""What the server checks before it runs anything."""

from collections.abc import Callable
from dataclasses import replace

from popcorn_kit.model.findings import Finding
from popcorn_kit.model.progress import LongWait
from popcorn_kit.source.rules import content
from popcorn_kit.source.rules.disguised_word import disguised_word
from popcorn_kit.source.rules.guard import kernelguard_hits
from popcorn_kit.source.rules.header import header_faults
from popcorn_kit.source.rules.imports import missing_on_server
from popcorn_kit.source.rules.machine_paths import machine_paths
from popcorn_kit.source.submission import Submission

_SLOW_BYTES = 200_000
_RULES = (
    header_faults,
    content.file_name,
    content.entry_point,
    content.banned_word,
    disguised_word,
    content.local_files,
    machine_paths,
    content.unresolved_includes,
    kernelguard_hits,
    missing_on_server,
)
_OTHER_SITES_RULES = (
    content.local_files,
    machine_paths,
    content.refused_by_tensara,
    content.tensara_signature,
)


def apply_rules(
    submission: Submission, progress: Callable[[str], None] = lambda message: None
) -> list[Finding]:
    """The findings of the server's rules, or of another site's for a file written for it."""
    if submission.flaw:  # the other rules need its syntax tree
        return [submission.flaw, *(() if submission.is_broken else content.banned_word(submission))]
    if submission.problem.execbench:  # reading it has applied its schema, and the rest needs a run
        return []
    if len(submission.bundle.text) > _SLOW_BYTES:
        message = f"{submission.path}: applying the server's rules, which is slow at this size"
        progress(LongWait(message))
    return [
        replace(finding, official=True, file=finding.file or str(submission.path))
        for rule in (_OTHER_SITES_RULES if submission.adapter else _RULES)
        for finding in rule(submission)
    ]
