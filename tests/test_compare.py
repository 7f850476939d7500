"""`pk compare`."""

import json

import pytest

from popcorn_kit.engine.timing import rounds
from tests.support.fake_emulator import KERNEL, emulating
from tests.support.fake_host import returning
from tests.support.kit import HAS, HEADER, HISTOGRAM, ROOT, codes, pk, write
from tests.support.problems import small_problem


def compare(*arguments, problem=None):
    problem = problem or small_problem(edge_cases={})
    done = pk("compare", *arguments, "--rounds", 3, "--json", "--problem", problem)
    return done.returncode, json.loads(done.stdout)


def test_samples_take_turns_on_the_same_inputs_in_fresh_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "MAX_TURNS", 2)
    source = """
        import os

        def custom_kernel(data):
            with open({log!r}, "a") as log:
                print({side!r}, os.getpid(), int(data[0].sum()), file=log)
            return data[0].bincount(minlength=256)
    """
    log = tmp_path / "calls"
    files = [write(f"{s}.py", source.format(log=str(log), side=s), HEADER) for s in "AB"]
    status, found = compare(*files, "--device", "cpu")  # a GPU adds held samples
    low, high = found["interval"]
    assert (status, low <= found["speedup"] <= high) == (0, True)
    (case,) = found["cases"]
    assert [list(map(len, case[side])) for side in ("a_us", "b_us")] == [[10] * 3] * 2
    calls = [line.split() for line in log.read_text().splitlines()][-90:]
    assert "".join(side for side, _, _ in calls[::5]) == "ABABBA" + "BABAAB" + "ABABBA"
    assert len({pid for _, pid, _ in calls}) == 6
    inputs = [[total for side, _, total in calls if side == letter] for letter in "AB"]
    assert inputs[0] == inputs[1]
    assert len(set(inputs[0])) == 45


@pytest.mark.parametrize(
    ("b_us", "verdict", "warnings"),
    [
        ("8", "faster", []),
        ("12", "slower", []),
        ("10", "no-difference", []),
        pytest.param(
            "9 if case['seed'] % 8 else 90",
            "faster",
            ["uneven-times"],
            marks=pytest.mark.finds("uneven-times"),
        ),
    ],
)
def test_the_verdict_is_of_b_against_a(host, b_us, verdict, warnings):
    files = write("a.py", returning(10), HEADER), write("b.py", returning(b_us), HEADER)
    problem = small_problem()
    status, found = compare(*files, problem=problem)
    assert (status, found["verdict"], codes(found)) == (0, verdict, warnings)
    assert f"{verdict}: B is " in pk("compare", *files, "--problem", problem).stdout


def test_a_wrong_file_is_not_compared_unless_the_official_check_is_enough(host):
    host.edge_cases = {"small": ({"size": 16, "seed": 1},)}
    good, problem = write("good.py", returning(), HEADER), small_problem()
    bad = write("bad.py", returning("'wrong' if case['size'] == 16 else 5"), HEADER)
    status, found = compare(good, bad, problem=problem)
    assert (status, found["verdict"]) == (1, None)
    assert [each["verdict"] for each in found["results"]] == ["pass", "fail"]
    assert compare(good, bad, "--official", problem=problem)[0] == 0


@pytest.mark.parametrize(("fault", "code"), [("os._exit(3)", "exited"), ("x += 1", "wrong-values")])
def test_a_file_that_fails_only_in_a_later_process_is_blamed(fault, code, tmp_path):
    source = f"""
        import os

        is_later = os.path.exists({str(tmp_path / "ran")!r})
        open({str(tmp_path / "ran")!r}, "w").close()

        def custom_kernel(data):
            x = data[0].bincount(minlength=256)
            if is_later:
                {fault}
            return x
    """
    status, found = compare(write("a.py", source, HEADER), write("b.py", HISTOGRAM, HEADER))
    assert (status, found["verdict"]) == (1, None)
    assert [codes(each) for each in found["results"]] == [[code], []]


@pytest.mark.skipif(not HAS["triton"], reason="needs triton")
def test_what_cannot_be_timed_here_is_counted_as_in_a_profile():
    example = ROOT / "submissions/histogram_v2/triton_example.py"
    status, found = compare(example, write("k.py", HISTOGRAM, HEADER), "--device", "cpu")
    assert (status, found["verdict"], codes(found)) == (3, None, ["needs-gpu"])
    (case,) = found["counts"]
    assert (case["scored"], case["b"]) == (True, None)  # torch's kernels are not counted
    profiled = pk(
        "profile", example, "--problem", "problems/histogram_v2", "--device", "cpu", "--json"
    )
    lines = json.loads(profiled.stdout)["lines"]
    for name in ("instructions", "global_bytes", "atomic_conflicts"):
        assert case["a"][name] == sum(line[name] for line in lines)
    assert case["a"]["global_bytes"] >= case["spec"]["size"] and case["a"]["registers"] > 0


def test_counts_cover_the_same_scored_cases_and_name_no_winner(host, monkeypatch):
    emulating(monkeypatch)
    cases = [{"size": size, "contention": 10, "seed": 1} for size in (4096, 8192, 1 << 30)]
    problem = small_problem(edge_cases={}, benchmarks=cases, ranking_by="geom")
    a = write("a.py", KERNEL + returning(), HEADER)
    breaks = "emulated = lambda case: case['counts'] and case['size'] == 4096 and 'deadlock'\n"
    b = write("b.py", f"SPILLS = 8\n{breaks}{KERNEL}{returning()}", HEADER)
    status, found = compare(a, b, "--gpu", "B200", "--brief", problem=problem)
    assert (status, found["verdict"], found["speedup"], found["cases"]) == (3, None, None, [])
    assert codes(found) == ["needs-gpu", "check-skipped", "case-skipped"]
    # A call whose launches were cut short proves nothing against the file.
    assert "fail" not in [each["verdict"] for each in found["results"]]
    first, second = found["counts"]
    assert (first["a"]["instructions"], first["b"]) == (4096, None)
    assert [second[side]["spill_bytes"] for side in "ab"] == [0, 8]
    assert {(second[side]["instructions"], second[side]["gpu"]) for side in "ab"} == {
        (8192, "B200")
    }
    shown = pk("history", "show", 2).stdout
    assert "8,192" in shown and "No winner. These are counts, not times." in shown
    assert "µs" not in shown and "as fast as" not in shown


def test_unlike_problems_and_silly_rounds_are_refused():
    tuned = [ROOT / "submissions" / name / "tuned.py" for name in ("grayscale", "maxpool3d")]
    for arguments, words in ((tuned, "one problem"), ([*tuned, "--rounds", 1], "--rounds")):
        done = pk("compare", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True)
