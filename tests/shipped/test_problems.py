"""The problem folders say what their code does."""

import hashlib
import importlib
import json
import random
import sys
from pathlib import Path

import numpy
import pytest
import torch

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import built_in_problems, find_problem
from popcorn_kit.worker.reference.declared import Reference
from tests.support.kit import HAS, HEADER, HISTOGRAM, ROOT, codes, pk, pk_json, write
from tests.support.problems import small_problem, with_small_cases

NAMES = [problem.name for problem in built_in_problems()]


@pytest.fixture
def reference_of(monkeypatch):
    def load(name):
        for folder in (ROOT / "problems", ROOT / "problems" / name):
            monkeypatch.syspath_prepend(folder)
        return Reference()

    yield load
    for module in ("task", "inputs", "reference", "utils"):
        sys.modules.pop(module, None)


def test_the_boards_and_their_scored_cases():
    assert find_problem("grayscale_v2") == find_problem("grayscale")
    assert find_problem("grayscale").scored == ({"size": 16384, "seed": 54352},)
    assert find_problem("histogram_v2").scored == (
        {"size": 10485760, "contention": 10, "seed": 8841},
    )
    pool = find_problem("maxpool3d")
    assert (pool.board, [case["width"] for case in pool.benchmarks]) == (None, [128, 64])


@pytest.mark.parametrize("name", NAMES)
def test_cases_are_legal_and_traffic_matches_the_tensors(name, reference_of):
    problem, reference = find_problem(name), reference_of(name)
    edges = [spec for specs in reference.contract().edge_cases.values() for spec in specs]
    cases = list(map(reference.inspect, (*problem.tests, *problem.benchmarks, *edges)))
    outside = [case.spec["fill"] for case in cases if not case.legal]
    assert outside == (["signed", "nonfinite"] if name == "grayscale" else [])
    for case in cases:
        if case.bytes_moved < 1 << 20:
            data = reference.generate(case.spec)
            assert case.read_bytes <= sum(getattr(each, "nbytes", 0) for each in data[:-1])
            assert case.written_bytes == sum(each.nbytes for each in reference.expected(data))


def test_the_eight_open_boards_are_built_in():
    scored = {each.board: tuple(each.scored[0].values()) for each in built_in_problems()}
    assert {board: case for board, case in scored.items() if board} == {
        "conv2d_v2": (256, 32, 128, 1, 6252),
        "grayscale_v2": (16384, 54352),
        "histogram_v2": (10485760, 10, 8841),
        "matmul_v2": (4096, 5120, 4096, 123456),
        "prefixsum_v2": (268435456, 91357),
        "sort_v2": (100000000, 6252),
        "vectoradd_v2": (16384, 54352),
        "vectorsum_v2": (52428800, 12345),
    }


def test_sorts_runs_follow_the_seed_and_collapse_under_a_secret_one(reference_of):
    generate = reference_of("sort_v2").generate
    means = generate({"size": 10000, "seed": 50})[0].view(100, 100).mean(1).cpu()
    assert (means - torch.arange(50, 150)).abs().max() < 0.5
    assert len(generate({"size": 1025, "seed": 2 * 10**18})[0].unique()) == 1


@pytest.mark.parametrize(
    ("board", "result", "case", "code"),
    [
        ("prefixsum_v2", "x.cumsum(0) * 1.0001", "size=2,fill=pulses", "wrong-values"),
        ("prefixsum_v2", "x.cumsum(0).half()", "size=4,fill=zeros", "result-dtype"),
        ("vectorsum_v2", "x.sum()[None]", "size=1024", "result-shape"),
        ("vectorsum_v2", "x[: len(x) // 4 * 4].sum()", "size=1048577,fill=ends", "wrong-values"),
        ("sort_v2", "x[x.view(torch.int32).argsort()]", "size=33,fill=centred", "wrong-values"),
    ],
)
def test_what_the_contracts_reject(board, result, case, code):
    text = f"import torch\ndef custom_kernel(data):\n    x = data[0]\n    return {result}"
    status, found = pk_json("diff", write("k.py", text), "--problem", board, "--case", case)
    assert (status, codes(found)[:1]) == (1, [code])


@pytest.mark.parametrize(
    ("board", "result", "code"),
    [
        ("prefixsum_v2", "x.double().cumsum(0)", "result-dtype"),
        ("sort_v2", "x.sort().values.nextafter(x.max())", "wrong-values"),
    ],
)
def test_what_only_the_stricter_checkers_reject_passes_officially(board, result, code):
    text = f"def custom_kernel(data):\n    x = data[0]\n    return {result}"
    file = write("k.py", text, HEADER.replace("histogram_v2", board))
    status, found = pk_json("check", file, "--problem", with_small_cases(board), "--no-bench")
    assert (status, found["official"], codes(found)) == (1, "pass", [code])


@pytest.mark.finds("tighter-tolerance")
@pytest.mark.parametrize("when", ["True", "len(calls) == 4"], ids=["always", "on-new-values"])
def test_a_scan_beyond_the_tighter_tolerance_gets_one_warning_that_names_it(when):
    text = f"""
        calls = []
        def custom_kernel(data):
            calls.append(None)
            return data[0].cumsum(0) * (1.0001 if {when} else 1)
    """
    arguments = "--problem", "prefixsum_v2", "--case", "size=4096"
    status, found = pk_json("diff", write("k.py", text), *arguments)
    assert (status, codes(found)) == (0, ["tighter-tolerance"])
    message = found["findings"][0]["message"]
    assert "rtol 1e-5 and atol 1e-6 (1 + ‖x‖₂)" in message
    assert "does not say" not in message


def test_rounding_is_no_excuse_for_a_sort_but_the_zeros_may_be_in_any_order(reference_of):
    reference, x = reference_of("sort_v2"), torch.tensor([-0.0, 0.0, 1e-45, 1.0, torch.nan])
    data = x, torch.empty_like(x)
    flushed = reference.difference(data, x.where(x != 1e-45, 0), (x,))
    assert (flushed.wrong, flushed.is_rounding) == (1, None)
    assert reference.difference(data, x[[1, 0, 2, 3, 4]], (x,)).wrong == 0


@pytest.mark.parametrize(
    ("board", "families"),
    [
        (
            "sort_v2",
            {
                "normal": lambda x: abs(x.mean()) < 0.1 and 0.9 < x.std() < 1.1,
                "sorted": lambda x: x[0] < 0 < x[-1] and (x.diff() >= 0).all(),
                "reversed": lambda x: x[0] > 0 > x[-1] and (x.diff() <= 0).all(),
                "uniform": lambda x: -8 <= x.min() < -7.9 and 7.9 < x.max() <= 8,
                "constant": lambda x: len(x.unique()) == 1,
                "outliers": lambda x: 0.02 < (x.abs() > 10).float().mean() < 0.04,
                "duplicates": lambda x: x.unique().tolist() == list(range(-8, 9)),
            },
        ),
        (
            "prefixsum_v2",
            {
                "positive": lambda x: x.min() >= 0.25,
                "negative": lambda x: x.max() <= -0.25,
                "alternating": lambda x: x.all() and not x.cumsum(0)[1::2].any(),
                "sparse": lambda x: 12 < x.count_nonzero() <= 16,
            },
        ),
    ],
)
def test_the_stricter_families_follow_the_seed_and_span_many_blocks(board, families, reference_of):
    reference, scored = reference_of(board), find_problem(board).scored[0]["size"]
    edges = [spec for specs in reference.contract().edge_cases.values() for spec in specs]
    for fill, is_of_family in families.items():
        sizes = {spec["size"] for spec in edges if spec.get("fill") == fill}
        assert scored in sizes and any(16384 < size < 100_000 for size in sizes)
        x, again, other, single = (
            reference.generate({"size": size, "seed": seed, "fill": fill})[0].cpu()
            for size, seed in ((4097, 2**62), (4097, 2**62), (4097, 1), (1, 1))
        )
        assert is_of_family(x) and single.isfinite().all(), fill
        assert torch.equal(x, again) and torch.equal(x, other) == (fill == "constant")


def test_changes_to_the_strict_checks_have_kept_each_problems_ranking():
    """If the official cases and the checker are unchanged, update the table in revisions.py."""
    assert {problem.name: problem.revision for problem in built_in_problems()} == {
        "conv1d": "27b994db",
        "conv2d_v2": "03704b94",
        "grayscale": "720e9832",
        "histogram_v2": "7ad8f896",
        "matmul_v2": "07d315e9",
        "maxpool3d": "aa670347",
        "prefixsum_v2": "7eaffdc7",
        "sort_v2": "c80e2b9c",
        "vectoradd_v2": "dd3a6fa3",
        "vectorsum_v2": "4112f0e2",
    }


def test_a_more_accurate_product_is_told_that_the_order_matters():
    text = "def custom_kernel(data):\n    return (data[0].double() @ data[1].double()).half()"
    status, found = pk_json(
        "diff", write("k.py", text), "--problem", "matmul_v2", "--case", "m=256"
    )
    assert status == (1 if HAS["gpu"] else 3)
    assert "cuBLAS's very bits" in found["findings"][0]["message"]
    assert "cuBLAS's very bits" in pk("new", "matmul_v2").stdout


def test_legal_pooling_settings_give_pytorchs_shape_and_no_empty_window(reference_of):
    reference, draw, legal = reference_of("maxpool3d"), random.Random(0), 0
    for _ in range(1500):
        spec = {key: draw.randint(1, 9) for key in ("depth", "height", "width")}
        spec |= {key: draw.randint(1, 4) for key in ("kernel", "stride", "dilation")}
        spec |= {"padding": draw.randint(0, 2), "ceil": draw.randint(0, 1)}
        spec |= {"batch": 1, "channels": 1, "indices": 0, "seed": 1}
        if reference.inspect(spec).legal:
            data = reference.generate(spec)
            (values,) = reference.expected(data)
            assert values.shape == data[-1].shape
            assert values.isfinite().all()
            legal += 1
    assert legal > 300


@pytest.mark.parametrize(
    ("signal", "taps", "expected"),
    [([1, 2, 3, 4], [1, 2, 1], [4, 8, 12, 11]), ([1, 2, 3], [1, 10, 100], [210, 321, 32])],
)
def test_conv1d_pads_with_zeros_and_does_not_flip(signal, taps, expected, reference_of):
    data = tuple(torch.tensor(each, dtype=torch.float32) for each in (signal, taps, signal))
    assert reference_of("conv1d").expected(data)[0].tolist() == expected


def test_conv1ds_reference_is_near_fp64_on_every_case(reference_of):
    problem, reference = find_problem("conv1d"), reference_of("conv1d")
    edges = [spec for specs in reference.contract().edge_cases.values() for spec in specs]
    for spec in (*problem.tests, *problem.benchmarks, *edges):
        if HAS["gpu"] or reference.inspect(spec).flops < 6e8:
            data = reference.generate(spec)
            signal, taps = (each.double().cpu().numpy() for each in data[:2])
            exact = torch.from_numpy(numpy.correlate(numpy.pad(signal, len(taps) // 2), taps))
            rtol, atol = reference.tolerance
            error = (reference.expected(data)[0].cpu() - exact).abs()
            assert (error <= (atol + rtol * exact.abs()) / 5).all(), spec


def test_conv1d_ranks_tensaras_four_cases_with_its_seeds():
    problem = find_problem("conv1d")
    assert (problem.ranking_by, [case["n"] >> 15 for case in problem.scored]) == (
        "geom",
        [2, 1, 4, 16],
    )
    for case in problem.judged:
        digest = hashlib.md5("conv-1d_N={n}_K={k}".format(**case).encode()).digest()
        assert case["seed"] == int.from_bytes(digest[:4], "little") % 2**31


def test_histogram_inputs_follow_the_seed_and_the_contention(reference_of):
    reference, spec = reference_of("histogram_v2"), {"size": 30080, "contention": 90, "seed": 4254}
    x, again, other = (reference.generate(spec | {"seed": seed})[0] for seed in (1, 1, 2))
    assert torch.equal(x, again)
    assert not torch.equal(x, other)
    assert x.bincount().max().item() / len(x) == pytest.approx(0.9, abs=0.01)


def test_utils_is_as_lenient_as_the_servers(reference_of):
    reference_of("grayscale")
    utils, ones = importlib.import_module("utils"), torch.ones(8)
    assert utils.verbose_allclose(ones.double(), ones) == []
    assert utils.verbose_allclose(ones[None], ones) == ["SIZE MISMATCH"]
    assert utils.verbose_allequal(ones[None].int(), ones) == []
    assert len(utils.verbose_allclose(ones * torch.nan, ones, max_print=2)) == 4
    assert utils.make_match_reference(lambda data: data, atol=0.5)(ones, ones + 0.4) == (True, "")


def test_the_listing_and_a_description():
    assert "no leaderboard" in pk("problems").stdout
    (found,) = json.loads(pk("problems", "maxpool3d", "--json").stdout)["problems"]
    assert found["inputs"][:5] == ["float32[1, 2, 8, 8, 8]", "3", "2", "1", "3"]
    text = pk("problems", "histogram_v2").stdout
    assert "(uint8[5120], int64[256])" in text
    assert "benchmark 6 (scored)" in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ranking_by": "best"}, "last, mean, geom"),
        ({"tests": []}, "at least one test"),
        ({"tests": 3}, "needs a description"),
        ({"files": [{"name": "../task.py", "source": "task.py"}]}, "plain file name"),
        ({"files": [{"name": "task.py", "source": "task.py"}]}, "does not list inputs.py"),
    ],
)
def test_a_bad_task_file_is_explained(changes, words):
    folder = small_problem(**changes)
    with pytest.raises(KitError, match=words):
        find_problem(str(folder))


def test_a_task_file_may_have_a_bom_and_crlf():
    folder = small_problem()
    clean, task = find_problem(str(folder)), Path(folder, "task.yml")
    task.write_bytes(b"\xef\xbb\xbf" + task.read_bytes().replace(b"\n", b"\r\n"))
    assert find_problem(str(folder)) == clean


def test_a_broken_problem_is_not_blamed_on_the_submission():
    folder = small_problem()
    write(folder / "inputs.py", "1 / 0")
    done = pk("check", write("k.py", HISTOGRAM), "--problem", folder)
    assert done.returncode == 2
    assert "ZeroDivisionError" in done.stderr
