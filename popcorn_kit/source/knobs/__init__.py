"""Tuning knobs declared in comments, their search space, and the source of each variant."""

from popcorn_kit.source.knobs.space import Point, Space
from popcorn_kit.source.knobs.template import Template

__all__ = ["Point", "Space", "Template"]
