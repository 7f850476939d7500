"""Rendering of results as terminal text, JSON, CSV, HTML and images."""
