"""Search the knobs that a submission declares in comments. See docs/tuning.md."""

from popcorn_kit.commands.tune.per_case import TunedPerCase, tune_per_case
from popcorn_kit.commands.tune.plan import Plan
from popcorn_kit.commands.tune.run import InterruptedSearch, Tuned, survey, tune

__all__ = ["InterruptedSearch", "Plan", "Tuned", "TunedPerCase", "survey", "tune", "tune_per_case"]
