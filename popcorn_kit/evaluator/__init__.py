"""A folder's own evaluator: running its phases, and reading what they say."""

from popcorn_kit.evaluator.running import mean_times, run_phase, timed_phase

__all__ = ["mean_times", "run_phase", "timed_phase"]
