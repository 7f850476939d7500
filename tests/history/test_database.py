"""The history's file: versions, damage, many writers and killed ones."""

import io
import json
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from popcorn_kit.errors import KitError
from popcorn_kit.history import Filter, StoreError, database, open_history, record
from popcorn_kit.model.findings import Finding
from popcorn_kit.render.history import show_runs
from popcorn_kit.report import report
from popcorn_kit.source.problem import find_problem
from tests.history.store import STORE, execute, overwrite, start_of
from tests.support.fake_host import returning
from tests.support.kit import HEADER, pk, write
from tests.support.results import WRONG, add, restore_format_1, result

SPOILERS = {
    "newer": (lambda: execute("PRAGMA user_version = 3"), "newer popcorn-kit"),
    "foreign": (lambda: execute("PRAGMA application_id = 0"), "another program's"),
    "not a database": (lambda: STORE.write_text("id,file\n" * 99), "damaged"),
    "cut short": (lambda: STORE.write_bytes(STORE.read_bytes()[:9000]), "damaged"),
    "a bad page": (lambda: overwrite(start_of("runs"), b"\xff" * 4096), "damaged"),
    "one byte": (lambda: STORE.write_text("x"), "damaged"),
    "no format": (lambda: execute("PRAGMA user_version = 0"), "damaged"),
    "a bad time": (lambda: execute("UPDATE runs SET time = 'x'"), "run 1"),
    "a bad score": (lambda: execute("UPDATE runs SET score_us = 0"), "run 1"),
    "a lost table": (lambda: execute("DROP TABLE runs"), "damaged"),
}


@pytest.mark.parametrize(("spoil", "words"), SPOILERS.values(), ids=SPOILERS)
def test_an_unfit_store_is_named_and_left_alone_and_costs_no_verdict(host, spoil, words):
    add()
    spoil()
    before = {path: path.read_bytes() for path in STORE.parent.iterdir()}
    for command in ("history", "report"):
        done = pk(command)
        assert (done.returncode, words in done.stderr) == (2, True)
    path = write("k.py", returning(), HEADER)
    done = pk("check", path, "--json")
    (checked,) = json.loads(done.stdout)["results"]
    assert (done.returncode, checked["verdict"], checked["run"]) == (0, "pass", None)
    assert words in done.stderr
    assert {path: path.read_bytes() for path in STORE.parent.iterdir()} == before


def test_a_state_folder_that_cannot_be_made_and_a_locked_store_are_named(monkeypatch):
    add()
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    with closing(sqlite3.connect(STORE, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="locked"):
            add()
    monkeypatch.setenv("POPCORN_KIT_HOME", str(write("a file", "")))
    with pytest.raises(StoreError, match="POPCORN_KIT_HOME"):
        add()


def test_one_damaged_run_does_not_hide_the_others():
    add(1)
    add(2)
    execute("UPDATE outcomes SET json = '{' WHERE id = 1")
    assert [pk("history", "show", run).returncode for run in (1, 2)] == [2, 0]
    assert pk("report", "-o", "page.html").returncode == 0
    page = Path("page.html").read_text()
    assert ("run 1: its record is missing or altered" in page, 'id="run-2"' in page) == (True, True)


def test_a_run_is_not_recorded_onto_a_damaged_copy_of_its_source():
    add(source="b")
    execute("UPDATE texts SET text = 'altered'")
    with pytest.raises(StoreError, match="damaged"):
        add(source="b")


def test_no_flipped_bit_gives_a_traceback():
    add(1)
    add(2, findings=[WRONG])
    whole, chance = STORE.read_bytes(), random.Random(1)
    used = [at for at, byte in enumerate(whole) if byte]
    outcomes = set()
    for at in chance.sample(used, 300):
        STORE.write_bytes(whole)
        overwrite(at, bytes([whole[at] ^ 1 << chance.randrange(8)]))
        try:
            with open_history() as past:
                show_runs(
                    Console(file=io.StringIO()), past.runs(), 2, {}, past.kernel_times(past.runs())
                )
            report(Filter(), 5)
            add(3)
            outcomes.add("survived")
        except KitError:
            outcomes.add("named")
    assert outcomes == {"survived", "named"}


def test_format_1_opens_whole_and_takes_new_runs():
    restore_format_1()
    shown = {run: pk("history", "show", run).stdout for run in range(1, 11)}
    assert all("driver 580.178.04, torch 2.11.0+cu130, nvcc 13.0.88" in s for s in shown.values())
    assert "16 of 256" in shown[5]
    assert "10.31 µs" in shown[7]
    assert "0 of 395,264 passes" in shown[8]
    assert "1.3818× as fast" in shown[10]
    assert "BINS - 16" in pk("history", "diff", 5, 6).stdout
    key = {"gpu": "NVIDIA H100 80GB HBM3", "score_basis": find_problem("histogram_v2").score_basis}
    recorded = add(9, **key)
    assert (recorded.run.id, recorded.best.id) == (11, 10)


WRITER = """
import sys
from tests.history.store import STORE, execute, overwrite, start_of
from tests.support.results import add

for n in range(int(sys.argv[2])):
    source = f"{sys.argv[1]} {n}"
    print(add(source=source + " " * int(sys.argv[3])).run.id, source, flush=True)
"""


def writer(name, count, padding=0):
    command = [sys.executable, "-c", WRITER, str(name), str(count), str(padding)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def stored_sources():
    with open_history() as past:
        runs = [past.run(run.id) for run in past.runs()]
    return {f"{run.summary.id} {run.result.sources.bundle.strip()}" for run in runs}


def test_several_processes_create_and_write_the_store_at_once():
    writers = [writer(name, 15) for name in range(6)]
    told = {line for each in writers for line in each.communicate()[0].splitlines()}
    assert (len(told), stored_sources()) == (90, told)


def test_a_kill_in_mid_write_loses_nothing_that_was_committed():
    told, journal, chance = set(), STORE.with_name("history.db-journal"), random.Random(5)
    interrupted = attempts = 0
    while interrupted < 3:
        attempts += 1
        assert attempts < 60
        process = writer(attempts, 50, padding=300_000)
        told.add(process.stdout.readline().strip())
        while not journal.exists() and process.poll() is None:
            pass
        time.sleep(chance.random() / 1000)
        process.kill()
        told |= set(process.communicate()[0].splitlines())
        interrupted += journal.exists()
        assert stored_sources() >= told
    assert add().run.id > len(told)


@settings(max_examples=25)
@given(st.text(min_size=1), st.text(st.characters()), st.floats(allow_nan=False))
def test_any_result_comes_back_as_it_went_in(source, message, number):
    given_result = result(
        source=source, findings=[Finding("exception", message)], tolerance_used=number
    )
    (recorded,) = record("check", given_result)
    with open_history() as past:
        assert past.run(recorded.run.id).result == given_result
