"""Every run, kept in SQLite. docs/history.md describes the store."""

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
