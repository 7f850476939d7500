"""Ctrl-C at the moments that a real key press meets only now and then."""

import subprocess
import sys

from tests.support.kit import HEADER, write

AT_EVERY_LINE = """
import itertools, os, sys

from popcorn_kit.targets.spare_workers import SpareWorkers

def interrupt(frame, event, _):
    if "/popcorn_kit/targets/" not in frame.f_code.co_filename:
        return None
    if event == "line" and (place := (frame.f_code, frame.f_lineno)) not in tried:
        tried.add(place)
        raise KeyboardInterrupt
    return interrupt

tried, errors = set(), []
for attempt in itertools.count():
    os.environ["POPCORN_KIT_CACHE"] = f"caches/{attempt}"  # or the next attempt would tidy up
    try:
        sys.settrace(interrupt)
        with SpareWorkers("cpu") as spares:
            spares.fill_to(1)
        break
    except KeyboardInterrupt as error:
        errors.append(error)  # its frames stay alive, as they do when the kit exits
print(attempt)
"""

IN_A_DESTRUCTOR = """
import signal

from popcorn_kit.cli import main
from popcorn_kit.cli.shared import watch
from popcorn_kit.targets import resolve
from tests.support.fake_host import FakeHost

class Unlucky:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def show(event, *_):
    if isinstance(event, watch.Idle):
        Unlucky()

signal.signal(signal.SIGINT, signal.default_int_handler)
resolve.LOCAL = FakeHost()
watch._show = show
main()
"""


def run(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_no_line_of_starting_or_closing_a_worker_leaves_its_files(workspace):
    done = run(AT_EVERY_LINE)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 50
    assert not list(workspace.glob("caches/*/runs/*/stage"))


def test_it_ends_the_kit_even_if_a_destructor_gets_it():
    done = run(IN_A_DESTRUCTOR, "check", write("k.py", "", HEADER), "--watch")
    assert (done.returncode, done.stderr) == (130, "")
