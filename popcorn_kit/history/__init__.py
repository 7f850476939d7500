"""The history: every run, kept in one SQLite file. docs/history.md describes its format."""

from popcorn_kit.history.database import StoreError
from popcorn_kit.history.queries import Filter, History, open_history
from popcorn_kit.history.recording import Recorded, record
from popcorn_kit.history.runs import Run, Sent, Summary

__all__ = [
    "Filter",
    "History",
    "Recorded",
    "Run",
    "Sent",
    "StoreError",
    "Summary",
    "open_history",
    "record",
]
