"""From knobs in comments to a faster file. docs/tuning.md describes it."""

from popcorn_kit.commands.tune.plan import Plan
from popcorn_kit.commands.tune.run import InterruptedSearch, Tuned, survey, tune

__all__ = ["InterruptedSearch", "Plan", "Tuned", "survey", "tune"]
