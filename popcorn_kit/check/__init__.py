"""Evaluate a submission: the server's rules, its cases, its timing, then the strict checks."""

from popcorn_kit.check.evaluation import InterruptedRun, check, evaluate

__all__ = ["InterruptedRun", "check", "evaluate"]
