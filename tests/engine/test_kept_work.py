"""A problem's slow work is done once, and nothing that is kept can decide a verdict wrongly."""

import json
from collections import Counter
from pathlib import Path

import pytest

from popcorn_kit.base.paths import cache_folder
from popcorn_kit.engine import kept_work, maker, sizes
from popcorn_kit.engine.plans import check, loading, strict
from tests.support.kit import codes, pk_json, write
from tests.support.problems import many_shapes

CASE = {"batch": 2, "n": 4, "seed": 1}
RIGHT = "def custom_kernel(data):\n    return data.abs()\n"
REFERENCE = """
    import json, sys, torch

    def note(what):
        with open(LOG, "a") as log:
            print(json.dumps([what, "submission" in sys.modules]), file=log)

    def generate_input(batch, n, seed):
        note(f"input {seed}" if seed < 100 else "secret input")
        return torch.randn(batch, n, generator=torch.Generator().manual_seed(seed)).cuda()

    def ref_kernel(data):
        note("reference")
        return data.abs()

    def check_implementation(data, output):
        note("checker")
        return bool(RULE), "not the absolute values"
"""


@pytest.fixture(autouse=True)
def all_is_slow(monkeypatch, empty_cache):
    """As on a GPU, and without the searches for other inputs, of which nothing is kept."""
    monkeypatch.setattr(kept_work, "applies", lambda client: True)
    monkeypatch.setattr(kept_work, "SLOW_SECONDS", -1)
    monkeypatch.setattr(kept_work, "SLOW_CHECK_SECONDS", -1)
    monkeypatch.setattr(maker, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr(sizes.Sizes, "gpu_bytes", 1 << 30)
    monkeypatch.setattr(strict, "nearby", lambda session, cases: ())
    monkeypatch.setattr(check, "quick_audit", lambda session: ())


def problem(rule):
    folder = many_shapes(tests=[CASE], benchmarks=[CASE])
    text = REFERENCE.replace("LOG", repr(str(Path("calls").absolute()))).replace("RULE", rule)
    return write(folder / "reference.py", text)


def checked(text):
    """The result, and the problem's calls: beside the submission, and in other processes."""
    Path("calls").write_text("")
    options = "--problem", "many_shapes", "--no-bench", "--device", "cpu"
    _, result = pk_json("check", write("k.py", text), *options)
    calls = [json.loads(line) for line in Path("calls").read_text().splitlines()]
    counts = (Counter(what for what, where in calls if where == side) for side in (True, False))
    return result, *counts


def then_touching(name, function):
    def wrapped(*arguments):
        try:
            function(*arguments)
        finally:
            Path(name).touch()

    return wrapped


def test_inputs_and_results_are_made_once_and_never_beside_a_submission(monkeypatch):
    reference = problem("torch.allclose(output, ref_kernel(data))")
    cold, beside, apart = checked(RIGHT)
    assert (cold["verdict"], apart["input 14"], beside["input 1"]) == ("pass", 1, 0)
    assert (beside["secret input"], apart["secret input"]) == (2, 0)

    # The maker works while this file is being imported.
    monkeypatch.setattr(maker, "PATIENCE_SECONDS", 0)
    files = sorted((cache_folder() / "kept").iterdir())
    monkeypatch.setattr(loading, "_make_ahead", then_touching("made", loading._make_ahead))
    waiting = f"import os, time\nwhile not os.path.exists({str(Path('made').absolute())!r}):\n"
    naming = RIGHT.replace("return", "print(os.sys._getframe(1).f_code.co_name); return")
    warm, beside, apart = checked(f"{waiting}    time.sleep(0.01)\n{naming}")
    assert warm["output"].count("_run_single_test") == 2  # the evaluator's function judged both
    assert (apart["secret input"], beside["secret input"]) == (1, 1)  # its evaluator makes two
    assert sorted((cache_folder() / "kept").iterdir()) == files
    assert (warm["coverage"], warm["margins"]) == (cold["coverage"], cold["margins"])
    assert beside["reference"] == 1  # for the secret seed
    assert beside["checker"] > 1 and not beside["input 1"] + (beside + apart)["input 14"]

    # A file that makes every kept input and result zero, and then returns zeros.
    spoiling = f"""
        import pathlib
        for file in pathlib.Path({str(cache_folder() / "kept")!r}).glob("?" * 64):
            file.write_bytes(bytes(file.stat().st_size))
        def custom_kernel(data):
            return data * 0
    """
    result, _, apart = checked(spoiling)
    assert result["official"] == "fail" and apart["input 1"] > 1
    assert result["findings"][-1]["case"].endswith("seed: 1")

    reference.write_text(reference.read_text().replace("data.abs()", "-data.abs()"))
    assert checked(RIGHT)[0]["official"] == "fail"


def test_a_checker_is_spared_only_the_bytes_that_it_has_accepted(monkeypatch):
    monkeypatch.setenv("POPCORN_KIT_KEPT_MB", "0")
    problem("(output == data.abs()).all()")
    flips_two_signs = """
        calls = []
        def custom_kernel(data):
            calls.append(result := data.abs())
            if len(calls) == 7:  # the first input again, under the second poison
                result[0, 1::2] *= -1
            return result
    """
    result, beside, _ = checked(flips_two_signs)
    assert (result["official"], codes(result, "error")) == ("pass", ["flaky-result"])
    assert beside["checker"] == 5  # three public seeds, the secret one, and the wrong result
    assert not (cache_folder() / "kept").exists()
