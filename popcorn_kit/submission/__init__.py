"""A submission as the server would receive it: one text, with its local files inlined."""

from popcorn_kit.submission.reading import Submission, find_submissions, read_submission

__all__ = ["Submission", "find_submissions", "read_submission"]
