"""What the server checks before it runs anything."""

from dataclasses import replace

from popcorn_kit.model.findings import Finding
from popcorn_kit.source.rules import content
from popcorn_kit.source.rules.guard import kernelguard_hits
from popcorn_kit.source.rules.header import header_faults
from popcorn_kit.source.rules.imports import missing_on_server
from popcorn_kit.source.submission import Submission

_RULES = (
    header_faults,
    content.file_name,
    content.entry_point,
    content.banned_word,
    content.local_files,
    content.unresolved_includes,
    kernelguard_hits,
    missing_on_server,
)
_OTHER_SITES_RULES = (content.local_files, content.refused_by_tensara, content.tensara_signature)


def apply_rules(submission: Submission) -> list[Finding]:
    """The findings of the server's rules, or of another site's for a file written for it."""
    if submission.flaw:  # the other rules need its syntax tree
        return [submission.flaw, *(() if submission.is_broken else content.banned_word(submission))]
    return [
        replace(finding, official=True, file=finding.file or str(submission.path))
        for rule in (_OTHER_SITES_RULES if submission.adapter else _RULES)
        for finding in rule(submission)
    ]
