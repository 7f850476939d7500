"""A submission as the server would receive it: one text, with its local files inlined."""

from popcorn_kit.submission.reading import Submission, read_submission
from popcorn_kit.submission.searching import find_submissions

__all__ = ["Submission", "find_submissions", "read_submission"]
