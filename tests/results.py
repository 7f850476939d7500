"""Made-up results, for tests of what stores and shows them."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

from popcorn_kit.findings import Finding
from popcorn_kit.history import record
from popcorn_kit.paths import make_state_folder
from popcorn_kit.records import Benchmark, Environment, Floor, Result, Sources

SPEC = {"size": 1000, "seed": 1}
WRONG = Finding("wrong-values", "The result differs.", case=SPEC)


def result(score=10.0, source=None, gpu="H100", findings=(), file="k.py", jitter=0.01, **changes):
    source = source or f"# scores {score}\n"
    samples = (score - jitter, score, score + jitter)
    rivals = {"eager": 200.0, "compile": 100.0}
    fields = {
        "environment": gpu and Environment("cuda", gpu, "3.12", "2.11", driver="580", nvcc="13.0"),
        "benchmarks": (Benchmark(SPEC, samples, True, 10**7, rivals, Floor("a plain read", 8.0)),),
        "score_us": None if findings else score,
        "scoring": "last of size: 1000",
        "sources": Sources({"k.py": source}, source),
        "problem": "histogram_v2",
        "board": None,
    }
    digest = hashlib.sha256(source.encode()).hexdigest()
    return Result(file=file, source_sha256=digest, findings=tuple(findings), **(fields | changes))


def add(*arguments, kind="check", **changes):
    (recorded,) = record(kind, result(*arguments, **changes))
    return recorded


def restore_format_1():
    """Ten real runs on an H100, of every kind."""
    with closing(sqlite3.connect(make_state_folder() / "history.db")) as store:
        store.executescript((Path(__file__).parent / "data/history_1.sql").read_text())
