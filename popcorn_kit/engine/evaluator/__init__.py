"""Running a problem folder's own evaluator, and reading what it reports."""
