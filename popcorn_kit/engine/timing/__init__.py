"""Timing submissions, alone or against each other."""
