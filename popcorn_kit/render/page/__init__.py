"""The report: one HTML file that needs nothing else."""

from popcorn_kit.render.page.html import write_report

__all__ = ["write_report"]
