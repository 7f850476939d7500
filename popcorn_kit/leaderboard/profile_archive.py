"""Unpack the server's profiles, without letting an archive write outside its folder."""

import base64
import io
import tempfile
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PureWindowsPath

from popcorn_kit.base.paths import make_state_path
from popcorn_kit.leaderboard.replies import Evaluation, JobResult
from popcorn_kit.model.job import Job

MAX_UNPACKED_BYTES, MAX_FILES = 2 << 30, 1000
# With any other method, zipfile decompresses a whole member before checking its declared size.
_SAFE_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def with_profiles(job: Job, full: JobResult, output: Path | None) -> Job:
    """Unpack the profiles, and return the job with their files.

    Each case gets a new folder, so there is no file to overwrite and no symlink to follow.
    """
    if not full.runs:
        return job
    files: list[Path] = []
    notes, errors = [], []
    root = output
    for index, evaluation in enumerate(full.runs.values()):
        link = evaluation.profile and evaluation.profile.download_url
        try:
            root = root or _new_folder()
            folder = root / f"case-{index}"
            folder.mkdir(parents=True)
            try:
                _unpack(evaluation, folder)
            finally:
                unpacked = sorted(path for path in folder.rglob("*") if path.is_file())
                files += unpacked
            if not (unpacked or link):
                errors.append(f"The server sent no profile of case {index}.")
        except Exception as error:  # a damaged archive can raise any kind
            errors.append(f"The profile of case {index} could not be unpacked: {error}.")
        if link:
            notes.append(f"Case {index} can be downloaded from {link}")
    if errors and job.verdict == "pass":
        job = replace(job, verdict="fail", reason=errors.pop(0))
    return replace(job, files=tuple(map(str, files)), notes=(*job.notes, *errors, *notes))


def _new_folder() -> Path:
    parent = make_state_path("profiles")
    parent.mkdir(exist_ok=True)
    name = Path(tempfile.mkdtemp(prefix=f"server-{datetime.now():%Y%m%d-%H%M}-", dir=parent)).name
    return parent / name


def _unpack(evaluation: Evaluation, folder: Path) -> None:
    if evaluation.run and (report := evaluation.run.result.get("benchmark.0.report")):
        (folder / "report.txt").write_bytes(base64.b64decode(report.replace("*", "/")))
    if not (evaluation.profile and evaluation.profile.trace):
        return
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(evaluation.profile.trace))) as archive:
        members = archive.infolist()
        # zipfile stops at a member's declared size, and writes a symlink as a plain file.
        if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it has over {MAX_FILES} files or {MAX_UNPACKED_BYTES >> 30} GiB")
        for member in members:
            path = PureWindowsPath(member.filename)  # splits at both kinds of slash
            if path.anchor or ".." in path.parts:
                raise ValueError(f"{member.filename[:200]!r} would lie outside its folder")
            if member.compress_type not in _SAFE_COMPRESSION:
                raise ValueError("it is compressed by another method than deflate")
        archive.extractall(folder / "trace")
