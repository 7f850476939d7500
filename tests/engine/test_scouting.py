"""Bad news first, with the verdict of the ordinary order."""

import builtins

import pytest

from popcorn_kit.cli.shared import console
from popcorn_kit.engine.plans import scouting
from popcorn_kit.model import protocol as p
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission import read_submission
from popcorn_kit.source.submission.kernel_hashes import kernel_hashes
from tests.support.fake_host import returning
from tests.support.kit import HEADER, codes, finding, pk, pk_json, write

CASES = find_problem("histogram_v2").judged
LAST, EDGE = CASES[-1], {"size": 48, "contention": 1, "seed": 7}
TWO_KERNELS = """
if False:
    import triton

    @triton.jit
    def helper():
        return 1

    @triton.jit
    def small():
        return 2

    @triton.jit
    def large():
        return helper()

def launched(case):
    return "large" if case["size"] > 10**7 else "small"
"""


@pytest.fixture(autouse=True)
def all_but_the_first_case_are_late(nothing_is_late, monkeypatch):
    monkeypatch.setattr(scouting, "LATE_SECONDS", 0)


def checked(host, text):
    """The result, and the official cases that each worker was asked for."""
    host.workers.clear()
    _, result = pk_json("check", write("k.py", text, HEADER), "--no-bench")
    asked = [[r.spec for r in w.requests if isinstance(r, p.Official)] for w in host.workers]
    return result, asked


def wrong_on(spec):
    return returning(f"'wrong' if case == {spec} else 10")


def test_the_case_that_failed_goes_first_until_it_passes(host):
    cold, asked = checked(host, wrong_on(LAST))
    assert asked[0] == list(CASES)
    for _ in range(2):
        again, asked = checked(host, wrong_on(LAST))
        assert (asked[0], again["official"]) == ([LAST], "fail")
        assert again["findings"] == cold["findings"]
    mended, asked = checked(host, returning())
    assert (mended["verdict"], asked[0], asked[1][: len(CASES)]) == ("pass", [LAST], list(CASES))
    assert len(checked(host, returning())[1]) == 1


def test_a_fault_that_the_new_order_would_hide_still_fails(host):
    text = """
        sizes = []
        def custom_kernel(case):
            sizes.append(case["size"])
            return "wrong" if case["size"] > max(sizes[0], 10**7) else 10
    """
    assert [checked(host, text)[0]["official"] for _ in range(2)] == ["fail", "fail"]


def test_a_strict_failure_is_shown_first_and_the_official_verdict_is_still_found(host, monkeypatch):
    host.edge_cases = {"a small size": (EDGE,)}
    cold, _ = checked(host, wrong_on(EDGE))
    again, _ = checked(host, wrong_on(EDGE))
    assert (again["verdict"], again["official"]) == ("fail", "pass")
    assert (again["findings"], again["coverage"]) == (cold["findings"], cold["coverage"])
    monkeypatch.setenv(console.ALL_PROGRESS, "1")
    ended = [line for line in pk("check", "k.py").stderr.splitlines() if "  size: " in line]
    assert ended[0].startswith("k.py: failed  size: 48; contention: 1; seed: 7  [wrong-values]")
    assert sum(line.startswith("k.py: right  ") for line in ended) == len(CASES)
    assert sum(line.startswith("k.py: 10.0 µs  ") for line in ended) == 1


def test_a_failure_on_an_earlier_secret_seed_is_not_forgotten(host):
    _, asked = checked(host, returning(f"10 if case in {CASES} else 'wrong'"))
    result, _ = checked(host, wrong_on(asked[0][-1]))
    assert (result["verdict"], result["official"]) == ("fail", "pass")
    assert "tried first" in finding(result, "wrong-values")["message"]


def test_a_log_gets_a_slow_checks_failures_at_once_and_no_other_case(host, monkeypatch):
    monkeypatch.setattr(console, "_QUICK_SECONDS", 0)
    printed = pk("check", write("k.py", wrong_on(LAST), HEADER)).stderr
    assert "k.py: failed  size: 10485760" in printed and "k.py: right" not in printed


def test_a_changed_kernel_goes_first_if_only_late_cases_run_it(host):
    assert checked(host, TWO_KERNELS + returning())[0]["verdict"] == "pass"
    early = TWO_KERNELS.replace("return 2", "return 3")
    assert len(checked(host, early + returning())[1]) == 1
    result, asked = checked(host, early.replace("return 1", "return 4") + wrong_on(LAST))
    assert (codes(result, "error"), asked[0]) == (["wrong-values"], [LAST])


def test_a_cuda_kernels_hash_follows_its_calls_and_ignores_comments():
    source = """
        #define TWICE(x) { x; x; }
        namespace { struct Pair { int a; }; __device__ int inner(int x) { return x + 1; } }
        template <int N> __device__ __forceinline__ int outer() { return inner(N); }
        extern "C" { __global__ void __launch_bounds__(64) first(int* y) { *y = outer<2>(); } }
        __global__ void second(int* y) { if (y) { *y = 5; } /* a comment */ }
    """
    submission = read_submission(write("k.py", returning(), HEADER), None)
    before = kernel_hashes(submission, [source])

    def changed(old, new):
        after = kernel_hashes(submission, [source.replace(old, new)])
        return [name for name in before if before[name] != after[name]]

    assert changed("x + 1", "x + 2") == ["first"]
    assert changed("= 5", "= 6") == ["second"]
    assert changed("a comment", "another }") == []


def test_a_retry_after_other_runs_keeps_the_servers_order(host):
    text = """
        import builtins
        sizes = []
        def custom_kernel(case):
            if case["size"] < 10**7 and vars(builtins).pop("is_crowded", False):
                raise RuntimeError("CUDA out of memory")
            sizes.append(case["size"])
            return "wrong" if case["size"] > max(sizes[0], 10**7) else 10
    """
    assert checked(host, text)[0]["official"] == "fail"
    host.events_of = lambda turn: [p.Crowding(has_company=True)]
    builtins.is_crowded = True
    assert checked(host, text)[0]["official"] == "fail" and not hasattr(builtins, "is_crowded")
