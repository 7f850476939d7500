"""The tables of the history's current format. docs/history.md describes them."""

import sqlite3

VERSION = 2
APPLICATION_ID = int.from_bytes(b"PKIT")
# A record is JSON with its hash, and is what the kit shows. The other columns repeat parts of the
# records, so that they can be queried and so that listing runs never reads a large value.
_STATEMENTS = (
    "TABLE IF NOT EXISTS texts (sha256 TEXT PRIMARY KEY, text TEXT NOT NULL)",
    """TABLE IF NOT EXISTS outcomes (
        id INTEGER PRIMARY KEY, sha256 TEXT NOT NULL, json TEXT NOT NULL
    )""",
    """TABLE IF NOT EXISTS trials (
        study TEXT NOT NULL, knobs TEXT NOT NULL, sha256 TEXT NOT NULL, json TEXT NOT NULL,
        PRIMARY KEY (study, knobs)
    )""",
    """TABLE scorings (
        id INTEGER PRIMARY KEY, ranking_by TEXT NOT NULL, cases TEXT NOT NULL,
        revision TEXT NOT NULL, UNIQUE (ranking_by, cases, revision)
    )""",
    """TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, kind TEXT NOT NULL,
        file TEXT NOT NULL, path TEXT NOT NULL, note TEXT, problem TEXT NOT NULL,
        scoring TEXT NOT NULL, scoring_id INTEGER REFERENCES scorings, caveats TEXT NOT NULL,
        gpu TEXT, verdict TEXT NOT NULL, score_us REAL, source_sha256 TEXT NOT NULL,
        is_wrong INTEGER NOT NULL, outcome INTEGER NOT NULL REFERENCES outcomes,
        side INTEGER NOT NULL
    )""",
    "INDEX by_score ON runs (problem, scoring_id, caveats, gpu, score_us)",
    "INDEX wrong_sources ON runs (source_sha256) WHERE is_wrong",
    """TABLE case_times (
        run INTEGER NOT NULL REFERENCES runs, position INTEGER NOT NULL, spec TEXT NOT NULL,
        is_scored INTEGER NOT NULL, mean_us REAL, error_us REAL, PRIMARY KEY (run, position)
    ) WITHOUT ROWID""",
    """TABLE submissions (
        run INTEGER PRIMARY KEY REFERENCES runs, server TEXT, board TEXT, server_gpu TEXT,
        mode TEXT, job INTEGER, server_verdict TEXT, server_score_us REAL, rank INTEGER,
        sha256 TEXT NOT NULL, json TEXT NOT NULL
    )""",
    """TABLE server_cases (
        run INTEGER NOT NULL REFERENCES submissions, position INTEGER NOT NULL,
        phase TEXT NOT NULL, is_secret INTEGER NOT NULL, spec TEXT NOT NULL, status TEXT NOT NULL,
        mean_us REAL, error_us REAL, PRIMARY KEY (run, position)
    ) WITHOUT ROWID""",
)

# A history lacks this table until a run with such figures is recorded.
HOST_TIMES = """TABLE IF NOT EXISTS host_times (
    run INTEGER NOT NULL REFERENCES runs, position INTEGER NOT NULL, kernel_us REAL, error_us REAL,
    wait_us REAL, call_us REAL, pace_us REAL, exposed_us REAL, PRIMARY KEY (run, position)
) WITHOUT ROWID"""


def create(database: sqlite3.Connection) -> None:
    """Create the tables. Those that an upgrade keeps as they are may exist already."""
    for statement in _STATEMENTS:
        database.execute(f"CREATE {statement}")
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")
