"""Timing several submissions against each other."""
