"""The history as standings, one table for each problem and GPU."""

from popcorn_kit.commands.report.run import Report, report

__all__ = ["Report", "report"]
