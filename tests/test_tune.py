"""`pk tune` with real workers and checks. The times are made up, so that winners are certain."""

import json
import re
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from support import HAS, HEADER, HISTOGRAM, ROOT, codes, pk, small_problem, start, wait_for, write

from popcorn_kit.commands.tune import final_round
from popcorn_kit.engine.sampling import rounds
from popcorn_kit.engine.session import Session
from popcorn_kit.model import protocol

READER = "from pathlib import Path\nSOURCE = Path(__file__).with_suffix('.cu').read_text()\n"


@pytest.fixture(autouse=True)
def problem():
    odd = [{"size": size, "contention": 10, "seed": 1} for size in (48, 300_000)]
    return small_problem(edge_cases={"odd sizes": odd})


@pytest.fixture(autouse=True)
def made_up_times(monkeypatch):
    """A call takes COST µs, or on the smaller benchmark 100 / COST. A worker's first are late."""
    real = Session.run

    def run(session, request):
        outcome = real(session, request)
        if not isinstance(request, protocol.Sample):
            return outcome
        cost = int(re.search(r"COST =? ?(\d+)", session.submission.bundle.text)[1])
        time = 100 / cost if request.spec.get("size") == 4096 else cost
        calls = vars(session).setdefault("calls", count())
        samples = tuple(time + 20 * (next(calls) < 4) for _ in outcome.observation.samples_us)
        return replace(outcome, observation=replace(outcome.observation, samples_us=samples))

    monkeypatch.setattr(Session, "run", run)
    monkeypatch.setattr(rounds, "MAX_TURNS", 2)
    monkeypatch.setattr(final_round, "FINALISTS", 1)


def arguments(*more):
    return "tune", "k.py", "--problem", "problems/histogram_v2", "--rounds", 3, *more


def tune(*more):
    done = pk(*arguments(*more), "--json")
    return done.returncode, json.loads(done.stdout)


def costing(choices, default=10, body=HISTOGRAM):
    return write("k.py", f"COST = {default}  # %CHOICE% COST cost {choices}\n{body}", HEADER)


def statuses(found):
    return {trial["knobs"]["COST"]: trial["status"] for trial in found["trials"]}


def test_only_a_variant_that_passes_everything_can_win():
    body = """
import os, time
assert COST != 1, "too few"
# %REQUIRE% cost != 9
def custom_kernel(data):
    x, out = data
    if COST == 2: os.abort()
    if COST == 3: time.sleep(600)
    if COST == 4: return out
    is_wrong = (COST, len(x)) in ((5, 48), (6, 4096), (6, 65536), (7, 300_000))
    return x.bincount(minlength=256) + is_wrong
"""
    before = costing("1,2,3,4,5,6,7,8,9,10,40", body=body).read_text()
    status, found = tune("-o", "best.py", "--csv", "all.csv", "--timeout", 8, "--jobs", 10)
    assert (status, found["space"], found["best"]["knobs"]) == (0, 10, {"COST": 8})
    assert (found["best"]["score_us"], found["best"]["verdict"]) == (pytest.approx(8), "faster")
    assert statuses(found) | {10: "ok"} == {
        **{1: "dropped", 2: "crash", 3: "timeout", 8: "ok", 10: "ok", 40: "pruned"},
        **dict.fromkeys((4, 5, 6, 7), "wrong"),
    }
    assert Path("best.py").read_text() == before.replace("COST = 10", "COST = 8")
    assert Path("k.py").read_text() == before
    assert len(Path("all.csv").read_text().splitlines()) == 11
    assert pk("history", "restore", found["runs"][0], "-o", "again.py").returncode == 0
    assert Path("again.py").read_text() == Path("best.py").read_text()
    shown = pk("history", "show", found["runs"][0]).stdout
    assert re.search(r"\n +7 +wrong *\n +8 +8\.00\*", shown)
    assert "10 of 10 variants (100.0%), the full grid" in shown


def test_in_place_keeps_the_bytes_and_a_wider_range_reuses_the_trials():
    def saved(span, cost):
        return f"\ufeff// %RANGE% COST cost {span}\r\n#define COST {cost} // é\r\n".encode()

    write("k.py", READER + HISTOGRAM, HEADER)
    cuda = Path("k.cu")
    cuda.write_bytes(saved("9:10:1", 10))
    cuda.chmod(0o600)
    status, found = tune("--in-place")
    about_file = [code for code in codes(found) if not code.startswith("gpu-")]
    assert (status, found["files"], about_file) == (0, ["k.cu"], ["range-edge"])
    assert (cuda.read_bytes(), cuda.stat().st_mode & 0o777) == (saved("9:10:1", 9), 0o600)
    cuda.write_bytes(saved("9:11:1", 9))
    status, found = tune("--in-place")
    assert (found["resumed"], len(found["trials"]), found["files"]) == (2, 3, [])
    assert (found["best"]["is_base"], found["best"]["knobs"]) == (True, {"COST": 9})
    assert "no-gain" in codes(found)


def test_a_search_without_its_final_names_no_winner_and_can_be_finished_later():
    costing("5,20")
    status, found = tune("--no-final")
    assert (status, found["best"], sorted(statuses(found))) == (0, None, [5, 20])
    assert "final" not in found["seconds"]
    assert "none yet" in pk("history", "show", found["runs"][0]).stdout
    _, found = tune()
    assert (found["resumed"], found["best"]["knobs"]) == (2, {"COST": 5})


def test_chosen_cases_and_weights_choose_other_winners():
    costing("5,10,20")
    assert tune("--case", "size=4096")[1]["best"]["knobs"] == {"COST": 20}
    _, found = tune("--weighted")
    small, large = found["objective"]["weights"]
    assert (found["resumed"], found["best"]["knobs"]) == (0, {"COST": 5})
    assert found["best"]["speedup"] == pytest.approx(small / 2 + large * 2)


def test_ctrl_c_keeps_the_trials_and_the_same_command_goes_on(tmp_path):
    stall = tmp_path / "stall"
    body = f"""
import os, time
if COST != 10:
    with open({str(stall)!r}, "a") as log:
        print(COST, file=log)
    if os.path.getsize({str(stall)!r}) == 6:
        time.sleep(600)
"""
    costing("20,30,40", body=body + HISTOGRAM)
    kit = start(*arguments("--jobs", 1, "--json", "-o", "best.py"))
    wait_for(lambda: stall.exists() and stall.stat().st_size == 6)
    kit.send_signal(signal.SIGINT)
    found = json.loads(kit.communicate(timeout=60)[0])
    assert (kit.returncode, found["best"], len(found["trials"])) == (130, None, 1)
    assert (codes(found), Path("best.py").exists()) == (["interrupted"], False)
    _, again = tune()
    assert (again["resumed"], again["trials"][0]["knobs"]) == (1, found["trials"][0]["knobs"])
    assert sorted(statuses(again)) == [20, 30, 40]


def test_a_file_that_changes_during_the_search_is_left_alone(workspace):
    body = f"if COST == 5:\n    open({str(workspace / 'k.py')!r}, 'w').write('mine')\n"
    costing("5", body=body + HISTOGRAM)
    write(".popcorn-kit/history.db", "not a database")
    done = pk(*arguments("--in-place"))
    assert (done.returncode, Path("k.py").read_text()) == (2, "mine")
    assert "changed during the search" in done.stderr
    assert done.stderr.count("cannot resume") == 1
    assert "winner   COST = 5" in done.stdout


def test_a_base_that_wins_is_written_as_it_was_timed():
    body = 'S = """\n// %CHOICE% COST cost 50\n#ifdef TUNE_BASE\n#define COST 2\n#endif\n"""\n'
    write("k.py", body + HISTOGRAM, HEADER)
    assert tune("-o", "best.py")[1]["best"]["is_base"]
    assert 'S = """\n#define TUNE_BASE 1\n' in Path("best.py").read_text()


def test_there_is_no_winner_if_the_base_or_every_variant_is_wrong():
    wrong = HISTOGRAM.rstrip() + " + (COST < 10)\n"
    costing("5,10", default=5, body=wrong)
    status, found = tune("-o", "best.py")
    assert (status, found["trials"], codes(found["results"][0])) == (1, [], ["wrong-values"])
    costing("5", body=wrong)
    status, found = tune("-o", "best.py")
    assert (status, found["best"], Path("best.py").exists()) == (1, None, False)
    assert tune("--no-final")[0] == 1


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["-o", "k.py", "--force"], "--in-place"),
        (["-o", "taken.py"], "already exists"),
        (["-o", "new.py", "--in-place"], "Choose one"),
        (["-o", "new.py", "--no-final"], "no winner to write"),
        (["--in-place", "--no-final"], "no winner to write"),
        (["--csv", "taken.py"], "must end in .csv"),
        (["--budget", "nan"], "--budget"),
        (["--trials", 0], "--trials"),
        (["--jobs", 1000], "--jobs"),
        (["--heatmap", "cost,typo"], "Choose among: cost"),
        (["--case", "width=3"], "no case key"),
        (["--case", "size=17"], "not legal"),
    ],
)
def test_a_bad_request_is_refused_before_the_search(more, words):
    costing("5,10")
    write("taken.py", "mine")
    status, found = tune(*more)
    assert (status, words in found["error"], Path("taken.py").read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no knobs"),
        ("# %RANGE% TYPO t 1:2:1\n", "k.py:3: Nothing defines TYPO"),
        ("N = 1  # %RANGE% N n 1:2:1\n# %REQUIRE% N > 2\n", "Loosen"),
        ("N = (  # %RANGE% N n 1:2:1\n", "Not valid Python"),
    ],
)
def test_a_file_with_nothing_to_search_is_refused(text, words):
    write("k.py", text + HISTOGRAM, HEADER)
    status, found = tune()
    assert (status, words in found["error"]) == (2, True)


@pytest.mark.nvcc
def test_compiled_variants_get_their_macros_and_are_dropped_by_their_guards():
    write(
        "k.cu",
        """
        // %CHOICE% COST cost 1,2,3,4,5
        #if TUNE_BASE
        #define COST 10
        #elif COST == 1
        #error "too few"
        #elif COST == 3
        a typo
        #endif
        static_assert(COST != 2, "too few still");
        extern "C" int excess() { return COST == 4; }
        """,
    )
    body = """
import ctypes
from torch.utils.cpp_extension import load_inline
try:
    built = load_inline("k", SOURCE, no_implicit_headers=True, is_python_module=False)
    excess = ctypes.CDLL(built).excess
except RuntimeError:
    excess = int
def custom_kernel(data):
    return data[0].bincount(minlength=256) + excess()
"""
    write("k.py", READER + body, HEADER)
    status, found = tune("-o", "my best")
    assert statuses(found) == {1: "dropped", 2: "dropped", 3: "build-error", 4: "wrong", 5: "ok"}
    assert (status, found["base_us"]) == (0, [10])
    assert Path("my best/k.cu").read_text() == "#define COST 5\n" + Path("k.cu").read_text()


@pytest.mark.nvcc
@pytest.mark.skipif(HAS["gpu"], reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_not_run():
    done = pk("tune", ROOT / "submissions/histogram_v2/knobs.py", "--json")
    assert (done.returncode, json.loads(done.stdout)["best"]) == (3, None)


@pytest.mark.gpu
def test_variants_that_spin_or_fault_on_the_gpu_do_not_harm_their_batch():
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    faults = "while (COST == 1 && clock64() > 0) __nanosleep(99);\n"
    faults += "if (COST == 2) out[1L << 40] = 1;\n"
    cuda = re.sub("// %.*", "", Path("k.cu").read_text())
    cuda = cuda.replace("  __shared__", f"{faults}  __shared__")
    write(
        "k.cu",
        f"#define COST 10  // %CHOICE% COST cost 1,2,3,2000\n{cuda}".replace(
            "THREADS = 256", "THREADS = COST > 99 ? COST : 256"
        ),
    )
    status, found = tune("--jobs", 4)
    assert statuses(found) == {1: "timeout", 2: "crash", 3: "ok", 2000: "crash"}
    assert (status, found["best"]["knobs"]) == (0, {"COST": 3})
