"""Turning exceptions, crashes, compiler errors and missing hardware into findings."""
