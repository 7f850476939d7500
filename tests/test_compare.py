"""`pk compare`: its statistics on simulated clocks, and its handling of real files."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest
from support import HAS, HEADER, HISTOGRAM, ROOT, codes, pk, small_problem, write

from popcorn_kit.engine.sampling import rounds
from popcorn_kit.engine.sampling.gpu_conditions import Conditions
from popcorn_kit.model.speedup import estimate, t_quantile, typical
from popcorn_kit.options import DEFAULT_ROUNDS


@pytest.mark.parametrize(
    ("probability", "freedom", "value"),
    [
        (0.995, 2, 9.925),
        (0.995, 7, 3.499),
        (0.975, 1, 12.706),
        (0.9, 10, 1.372),
        (0.995, 199, 2.601),
    ],
)
def test_t_quantiles_match_the_tables(probability, freedom, value):
    assert t_quantile(probability, freedom) == pytest.approx(value, abs=1e-3)


def simulated(gain, chance):
    """As on an H100: a bias for each process, ticks of 32 ns, and rare long samples."""

    def process(time):
        time *= chance.gauss(1, 0.008)
        noisy = (chance.gauss(time, 0.3) + 30 * (chance.random() < 0.02) for _ in range(80))
        return typical([round(sample / 0.032) * 0.032 for sample in noisy])

    return estimate(*([process(t) for _ in range(DEFAULT_ROUNDS)] for t in (10 * gain, 10)))


def test_the_interval_and_the_detectable_change_mean_what_they_say():
    chance = random.Random(4)
    same = [simulated(1, chance) for _ in range(300)]
    assert Counter(each.verdict for each in same)["no-difference"] >= 292
    detectable = sum(each.detectable for each in same) / len(same)
    found = Counter(simulated(1 + detectable, chance).verdict for _ in range(300))
    assert 255 <= found["faster"] <= 290
    assert simulated(0.95, chance).verdict == "slower"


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
    status, found = compare(*files)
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
        ([8.0] * 8, "faster", []),
        ([12.0] * 8, "slower", []),
        ([9.0] * 7 + [90], "faster", ["uneven-times"]),
    ],
)
def test_the_verdict_is_of_b_against_a(b_us, verdict, warnings, monkeypatch):
    def fake_round(pair, options, number, conditions, specs):
        return [rounds.Sampled(pair[0].problem.scored[0], ([10 + number / 100] * 8, b_us))]

    monkeypatch.setattr(rounds, "_round", fake_round)
    path, problem = write("k.py", HISTOGRAM, HEADER), small_problem(edge_cases={})
    status, found = compare(path, path, problem=problem)
    about_files = [code for code in codes(found) if not code.startswith("gpu-")]
    assert (status, found["verdict"], about_files) == (0, verdict, warnings)
    assert f"{verdict}: B is " in pk("compare", path, path, "--problem", problem).stdout


def test_a_wrong_file_is_not_compared_unless_the_official_check_is_enough():
    good, problem = write("k.py", HISTOGRAM, HEADER), small_problem(edge_cases={})
    bad = ROOT / "tests/kernels/wrong/returns_int32.py"
    status, found = compare(good, bad, problem=problem)
    assert (status, found["verdict"], found["speedup"]) == (1, None, None)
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
def test_what_cannot_be_timed_here_is_not_run():
    example = ROOT / "submissions/histogram_v2/triton_example.py"
    status, found = compare(example, write("k.py", HISTOGRAM, HEADER), "--device", "cpu")
    assert (status, found["verdict"], codes(found)) == (3, None, ["needs-gpu"])


def test_unlike_problems_and_silly_rounds_are_refused():
    tuned = [ROOT / "submissions" / name / "tuned.py" for name in ("grayscale", "maxpool3d")]
    for arguments, words in ((tuned, "one problem"), ([*tuned, "--rounds", 1], "--rounds")):
        done = pk("compare", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("reasons", "strangers", "used", "expected"),
    [
        (0x1, 0, 1 << 20, {}),
        (0x4, 0, 0, {"gpu-throttled": "power cap, and ran at 1500"}),
        (0x20, 2, 0, {"gpu-throttled": "heat", "gpu-shared": "2 other processes"}),
        (0, 0, 1 << 30, {"gpu-shared": "1,024 MiB"}),
    ],
)
def test_throttling_and_other_users_are_noticed(reasons, strangers, used, expected, monkeypatch):
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByUUID": "handle",
        "nvmlDeviceGetCurrentClocksThrottleReasons": reasons,
        "nvmlDeviceGetClockInfo": 1500,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=used),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    conditions = Conditions("uuid")
    for own in (0, 2):
        listed = [None] * (own + strangers)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _, x=listed: x)
        conditions.observe(own)
    found = {finding.code: finding.message for finding in conditions.findings()}
    assert found.keys() == expected.keys()
    assert all(words in found[code] for code, words in expected.items())
