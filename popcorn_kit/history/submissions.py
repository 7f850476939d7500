"""What the server made of the runs that were submitted."""

from collections.abc import Sequence
from dataclasses import replace

from popcorn_kit.history.database import writing
from popcorn_kit.history.outcomes import digest_of
from popcorn_kit.history.queries import open_history
from popcorn_kit.history.runs import CODEC, Sent, Summary
from popcorn_kit.model.job import Job

_TABLE = """CREATE TABLE IF NOT EXISTS submissions (
    run INTEGER PRIMARY KEY REFERENCES runs, sha256 TEXT NOT NULL, json TEXT NOT NULL
)"""


def keep(run: int, job: Job) -> None:
    """Raises StoreError if the store cannot be used."""
    text = CODEC.dumps(job)
    with writing() as database:
        database.execute(_TABLE)
        row = run, digest_of(text), text
        database.execute("INSERT OR REPLACE INTO submissions VALUES (?, ?, ?)", row)


def catch_up(job: Job) -> int | None:
    """The run that a submission belongs to, whose record is completed if it was left open."""
    with open_history() as past:
        sent = [each for each in past.sent() if each.job.server == job.server]
    same_text = [each for each in sent if each.job.upload_sha256 == job.upload_sha256]
    # A server that leaves out the text leaves only the id to go by.
    candidates = same_text if job.upload_sha256 else sent
    known = [each for each in candidates if each.job.id == job.id]
    nameless = [each for each in same_text if each.job.id is None and not each.job.is_settled]
    for each in known or [each for each in nameless if job.mode in (None, each.job.mode)]:
        if not each.job.is_settled:  # a settled one may have logs, which the server tells once
            was = each.job
            job = replace(job, gpu=was.gpu, mode=was.mode, upload_sha256=was.upload_sha256)
            keep(each.run.id, job)
        return each.run.id
    return None


def sent_by_run(runs: Sequence[Summary], sent: Sequence[Sent]) -> dict[int, Sent]:
    """Each run's own submission, or else the latest one of its source that has a score."""
    own = {each.run.id: each for each in sent}
    scored = {each.run.source_key: each for each in reversed(sent) if each.job.score_us is not None}
    return {
        run.id: found for run in runs if (found := own.get(run.id) or scored.get(run.source_key))
    }
