"""Knobs in a submission's comments, the space that they span, and the sources of each variant."""

from popcorn_kit.source.knobs.space import Point, Space
from popcorn_kit.source.knobs.template import Template

__all__ = ["Point", "Space", "Template"]
