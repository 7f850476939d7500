"""`pk check --watch` in the terminal."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer

from popcorn_kit.cli.shared.console import err, out, print_json, progress_display, show_error
from popcorn_kit.cli.shared.exit_codes import INTERRUPTED
from popcorn_kit.cli.shared.recording import Recorder, recorded_json
from popcorn_kit.errors import KitError
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.render.text import say
from popcorn_kit.watch import Idle, watch

_MAX_LISTED_FILES = 4


def watch_until_stopped(
    files: Sequence[Path],
    run: Callable[[Path, RunContext], Result],
    options: Options,
    recorder: Recorder,
) -> NoReturn:
    started = time.monotonic()

    def with_progress(path: Path, given: RunContext) -> Result:
        nonlocal started
        started = time.monotonic()
        with progress_display() as progress:
            return run(path, replace(given, progress=progress))

    context = RunContext(progress=lambda message: say(err, (message, "dim")))
    try:
        with closing(watch(files, with_progress, options, context)) as events:
            for event in events:
                _show(event, time.monotonic() - started, recorder)
    except KeyboardInterrupt:
        pass
    raise typer.Exit(INTERRUPTED)


def _show(event: Result | KitError | Idle, seconds: float, recorder: Recorder) -> None:
    json = recorder.json
    match event:
        case Result() if json:
            fields = recorded_json(event, recorder.record_and_show(event))
            print_json(recorder.brief, results=[fields], errors=[])
        case Result():
            recorder.record_and_show(event)
            say(out, (f"{time.strftime('%X')}, after {seconds:.1f} s\n", "dim"), indent=2)
        case KitError():
            show_error(event, json)
        case Idle(files):
            names = ", ".join(map(os.path.relpath, files[:_MAX_LISTED_FILES]))
            unlisted = len(files) - _MAX_LISTED_FILES
            more = f" and {unlisted} more" if unlisted > 0 else ""
            say(err, (f"watching {names}{more}; Ctrl-C stops", "dim"))
