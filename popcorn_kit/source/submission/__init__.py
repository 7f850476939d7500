"""A submission as the server would receive it: one text, with its local files inlined."""

from popcorn_kit.source.submission.discovery import find_submissions
from popcorn_kit.source.submission.reading import read_submission
from popcorn_kit.source.submission.record import Submission

__all__ = ["Submission", "find_submissions", "read_submission"]
