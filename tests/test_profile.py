"""`pk profile`, as far as it goes without a real GPU."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from popcorn_kit.engine.profiling import nsight
from popcorn_kit.engine.profiling.conclusion import conclude
from popcorn_kit.engine.profiling.counters import parse_counters
from popcorn_kit.engine.profiling.timeline import typical_call
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.floors import floor_of
from popcorn_kit.model.profile import Profile, Stage
from popcorn_kit.model.protocol import CaseInfo
from popcorn_kit.model.result import Benchmark, Environment, Result, Span
from popcorn_kit.options import Options
from popcorn_kit.render.profile import counter_facts, show_profile
from popcorn_kit.source.submission import read_submission
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, ROOT, codes, pk, pk_json, write

# What Nsight Compute 2025.3 printed for torch.bincount on an H100, less the unused columns.
TABLE = (ROOT / "tests/data/ncu_bincount.csv").read_text()
H100 = Environment("cuda", "H100", "", "", multiprocessors=132, peak_bytes_per_s=3.35e12)
SIZE = 10_485_760


def test_the_real_table_is_read():
    reduction, _, histogram = parse_counters(TABLE)
    assert histogram.name == "cuda::kernelHistogram1D"
    assert (histogram.blocks, histogram.threads, histogram.registers) == (2276, 512, 40)
    assert (histogram.bank_conflicts, histogram.shared_passes) == (12_126_411, 30_411_781)
    assert (histogram.possible_occupancy, histogram.occupancy_limiter) == (0.75, "registers")
    assert list(histogram.stalls) == ["short_scoreboard", "wait", "barrier"]
    assert histogram.stalls["short_scoreboard"] == pytest.approx(0.48, abs=0.005)
    assert reduction.dram_bytes == pytest.approx(SIZE, rel=0.02)


@given(st.lists(st.sampled_from(["", "n/a", "nan", "1,234.5", "0", "no data"]), max_size=60))
def test_missing_and_odd_values_are_survived(values):
    table = io.StringIO()
    names = next(csv.reader(TABLE.splitlines()))
    csv.writer(table, quoting=csv.QUOTE_ALL).writerows([names, ["0", "k(int)", *values]])
    (kernel,) = parse_counters(f"==PROF== noise\n{table.getvalue()}")
    assert kernel.name == "k"
    assert sum(kernel.stalls.values()) <= 1 + 1e-9


def test_the_timeline_takes_medians_of_the_usual_sequence():
    def call(gap):
        return [Span("a", 1, 4), Span("side", 2, 1), Span("b", 5 + gap, 2)]

    stages = typical_call([[Span("first call", 1, 9)], call(3), call(50), call(2)])
    assert stages == (Stage("a", 1, 4), Stage("side", 0, 1), Stage("b", 3, 2))


RIVALS = {"empty": 3, "read": 8.5, "copy": 12}


def test_the_floor_is_the_highest_true_bound():
    reads, writes = (CaseInfo({}, True, SIZE, written, 0) for written in (0, 10 * SIZE))
    assert floor_of(RIVALS, reads, H100).us == 8.5
    assert floor_of(RIVALS, writes, H100).us == pytest.approx(34.4, abs=0.1)
    assert floor_of(RIVALS, writes, replace(H100, l2_bytes=10 * SIZE)).us == 8.5


CALM = {"l1_share": 0.2, "compute_share": 0.2, "bank_conflicts": 0}


@pytest.mark.parametrize(
    ("time", "gap", "changes", "words"),
    [
        (9, 1, {}, "memory bandwidth; at 9.0 µs it takes 1.06× the floor"),
        (100, 60, {}, "gaps before its 2 launches"),
        (150, 1, {}, "the host: 87.0 µs of it pass outside the GPU's work"),
        (60, 1, None, "Histogram1D, which takes 95%"),
        (60, 1, {}, "bank conflicts, which cause 40%"),
        (60, 1, {"blocks": 8}, "8 of 132 SMs"),
        (60, 1, {"local_requests": 10**6}, "local memory"),
        (60, 1, CALM | {"dram_share": 0.9, "dram_bytes": 3 * SIZE}, "moving 3.0× the bytes"),
        (60, 1, CALM | {"compute_share": 0.8}, "instruction throughput (80%"),
        (60, 1, CALM, "latency: no unit is over 20% busy, and its warps spend 48%"),
    ],
)
def test_the_last_line_names_the_limit_and_the_distance(time, gap, changes, words):
    counters = () if changes is None else (replace(parse_counters(TABLE)[-1], **changes),)
    stages = Stage("fill", 1, 1), Stage("at::cuda::kernelHistogram1D", gap, 57)
    floor = floor_of(RIVALS, CaseInfo({}, True, SIZE, 0, 0), H100)
    timed = Benchmark({"size": SIZE}, (time,), True, SIZE, RIVALS, floor)
    conclusion = conclude(timed, stages, counters, H100)
    result = Result("k.py", "histogram_v2", None, "", (), H100, benchmarks=(timed,))
    console = Console(file=io.StringIO())
    show_profile(console, Profile(result, stages, counters, floor, conclusion))
    last = console.file.getvalue().splitlines()[-1]
    assert words in last
    assert f"These parts add up to {59 + gap}." in console.file.getvalue()
    assert last.endswith("8.5 µs for a plain read of the input.")


@pytest.mark.parametrize(("kernel_us", "is_blamed"), [(7.4, True), (15.5, False)])
def test_a_memset_is_blamed_only_when_it_is_most_of_the_way_to_the_floor(kernel_us, is_blamed):
    stages = Stage("Memset", 0.9, 1.0), Stage("count", 1.5, kernel_us)
    floor = floor_of(RIVALS, CaseInfo({}, True, SIZE, 0, 0), H100)
    timed = Benchmark({}, (kernel_us + 3.7,), True, SIZE, RIVALS, floor)
    words = "Memset, with the gaps, cost 2.5 µs (do that work inside count)"
    assert (words in conclude(timed, stages, (), H100)) == is_blamed


@pytest.mark.parametrize(
    "launches",
    [
        [("Memcpy DtoD", 9), ("count", 2.5)],
        [("Memset", 1.6), ("count", 1.5)],
        [("step", 2.4), ("step", 6)],
        [("a", 0.5), ("b", 0.5), ("c", 0.5), ("count", 7)],
    ],
)
def test_work_is_sent_only_into_another_kernel_that_is_most_of_the_call(launches):
    stages = [Stage(name, 0.5, time) for name, time in launches]
    floor = floor_of(RIVALS, CaseInfo({}, True, SIZE, 0, 0), H100)
    assert "extra" not in conclude(
        Benchmark({}, (11,), True, SIZE, RIVALS, floor), stages, (), H100
    )


def test_a_tiny_case_and_a_long_copy_are_not_blamed_on_a_kernel():
    rivals, case = {"empty": 3, "read": 3.5}, CaseInfo({}, True, 4096, 0, 0)
    tiny = Benchmark({}, (3.7,), True, 4096, rivals, floor_of(rivals, case, H100))
    assert "the cost of a launch" in conclude(tiny, (), (), H100)
    stages = Stage("Memcpy DtoD", 1, 100), Stage("at::cuda::kernelHistogram1D", 1, 2)
    slow = replace(tiny, samples_us=(104,))
    assert "limited by Memcpy DtoD" in conclude(slow, stages, parse_counters(TABLE), H100)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "Install it"),
        (
            "echo '==ERROR== ERR_NVGPUCTRPERM - no permission'",
            "NVreg_RestrictProfilingToAdminUsers",
        ),
        ("echo '==ERROR== Failed to start'; echo bye", "Failed to start"),
    ],
)
def test_without_counters_the_remedy_is_named(script, words, monkeypatch, workspace):
    ncu = script and write("ncu", f'echo "$@" > "{workspace}/flags"\n{script}\n', "#!/bin/sh\n")
    if ncu:
        ncu.chmod(0o755)
    monkeypatch.setattr(
        "popcorn_kit.base.cuda.machine.find_ncu", lambda: ncu and str(ncu.absolute())
    )
    submission = read_submission(write("k.py", HISTOGRAM, HEADER))
    spec = submission.problem.tests[0]
    (found,) = nsight.count(submission, Options(), RunContext(), spec).findings
    assert (found.code, found.effect, words in found.message) == ("no-counters", "warn", True)
    assert not ncu or "--clock-control none" in Path("flags").read_text()


def test_without_a_gpu_it_is_not_run():
    status, result = pk_json("profile", write("k.py", HISTOGRAM, HEADER), "--device", "cpu")
    assert (status, codes(result)) == (3, ["needs-gpu"])


def test_a_users_files_and_bad_cases_are_refused():
    path, kept = write("k.py", HISTOGRAM, HEADER), write("out/k.ncu-rep", "mine")
    for flags, words in (
        (["-o", "out"], "--force"),
        (["-o", "k.py"], "folder"),
        (["--case", "size=7"], "multiple of 16"),
    ):
        done = pk("profile", path, *flags)
        assert (done.returncode, words in done.stderr) == (2, True)
    assert kept.read_text() == "mine"


@pytest.mark.finds("no-counters")
def test_a_profile_without_nsight_compute_has_the_timeline_and_the_floor(host):
    done = pk("profile", write("k.py", returning(30), HEADER), "-o", "out", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, codes(found["results"][0])) == (0, ["no-counters"])
    assert found["stages"] == [{"name": "kernel", "gap_us": 1, "duration_us": 30}]
    assert (found["floor"]["us"], found["files"]) == (2, {"trace": "out/k.trace.json"})
    assert "15.00× the floor" in found["conclusion"]


def test_what_nsight_compute_does_not_report_stays_unknown():
    names, *rows = csv.reader(line for line in TABLE.splitlines() if line.startswith('"'))
    table = io.StringIO()
    hidden = [
        [
            "nan" if "throughput" in n or "dram__" in n else v
            for n, v in zip(names, row, strict=True)
        ]
        for row in rows
    ]
    csv.writer(table, quoting=csv.QUOTE_ALL).writerows([names, *hidden])
    kernel = parse_counters(table.getvalue())[-1]
    assert counter_facts(kernel, ())["bandwidth"] == "unknown GB/s of DRAM, unknown of the peak"
    timed = Benchmark({"size": SIZE}, (60,), True, SIZE)
    assert "the counters do not show" in conclude(timed, (), [kernel], H100)
