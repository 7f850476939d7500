"""Timing and tracing the submission, its baselines and the floors."""
