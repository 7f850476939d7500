"""Made-up results, for tests of what stores and shows them."""

import hashlib
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

from popcorn_kit.base.paths import make_state_path
from popcorn_kit.history import record
from popcorn_kit.model.comparison import Speedup
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Benchmark, Environment, Floor, Result, Sources
from popcorn_kit.model.score_basis import ScoreBasis
from popcorn_kit.model.tuning import Finalist, Objective, Trial, Tuning
from popcorn_kit.source.knobs import Template
from tests.support.kit import ROOT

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
        "score_basis": ScoreBasis("last", ("size: 1000",)),
        "sources": Sources({"k.py": source}, source),
        "problem": "histogram_v2",
        "board": None,
    }
    digest = hashlib.sha256(source.encode()).hexdigest()
    return Result(file=file, source_sha256=digest, findings=tuple(findings), **(fields | changes))


def add(*arguments, kind="check", **changes):
    (recorded,) = record(kind, result(*arguments, **changes))
    return recorded


def restore_format_1(dump=ROOT / "tests/data/history_1.sql"):
    """Load a history from its SQL dump: by default, ten real runs on an H100."""
    with closing(sqlite3.connect(make_state_path("history.db"))) as store:
        store.executescript(dump.read_text())


def landscape(*directives):
    return Template({Path("k.cu"): "".join(f"// {line}\n" for line in directives)}).space


def swept(*requirements, message="=1+1"):
    """A space and its full search, in which BLOCK matters most, and IDLE not at all."""
    knobs = "METHOD method plain,tiled", "BLOCK block 64,128,256", "GRID grid 8,16", "IDLE idle 0,1"
    space = landscape(*(f"%CHOICE% {knob}" for knob in knobs), *requirements)

    def trial(method, block, grid, idle):
        settings = {"METHOD": method, "BLOCK": block, "GRID": grid, "IDLE": idle}
        if (method, block, grid) == ("tiled", 64, 8):
            return Trial(settings, "wrong", message=message)
        time = 2560 / block * (1.5 if method == "plain" else 1) * (1.4 if grid == 8 else 1)
        return Trial(settings, "ok", (time, 2 * time))

    trials = tuple(trial(*values) for values in product(*(knob.values for knob in space.knobs)))
    best = Finalist(trials[-1].knobs, trials[-1].times_us, Speedup(4.0, (3.9, 4.1), 0.01))
    objective = Objective(({"size": 1, "seed": 1}, {"size": 2, "seed": 1}), "geom")
    finalists = best, Finalist({}, (40, 80))
    tuning = Tuning(result(), space.knobs, space.count, True, objective, (40, 80), trials)
    return space, replace(tuning, finalists=finalists, seconds={"total": 1})
