"""What a check on a GPU repeats of a board's own work, on the fake host."""

from popcorn_kit.model import protocol as p
from tests.support.fake_host import FakeWorker, returning
from tests.support.kit import codes, pk_json, write
from tests.support.problems import many_shapes

CASES = {"tests": [{"size": 16, "seed": 1}], "benchmarks": [{"size": 32, "seed": 2}]}


def checked(host, answer=10):
    """The result, and the kinds of request that each worker got."""
    host.workers.clear()
    _, result = pk_json("check", write("k.py", returning(answer)), "--problem", "many_shapes")
    return result, [{type(p.innermost(each)) for each in w.requests} for w in host.workers]


def test_a_case_is_sized_apart_from_the_file_and_again_after_any_change(host, empty_cache):
    folder = many_shapes(**CASES)

    def is_sized():
        result, (beside, *apart) = checked(host)
        assert result["verdict"] == "pass" and p.Measure not in beside
        assert not any(p.Load in each for each in apart)
        sized = (p.innermost(r) for w in host.workers for r in w.requests)
        return p.Measure(CASES["tests"][0]) in sized

    assert [is_sized(), is_sized()] == [True, False]
    host.libraries = "another NumPy"
    assert is_sized()
    host.gpus = ["NVIDIA H200"]
    assert is_sized()
    write(folder / "reference.py", (folder / "reference.py").read_text() + "# a comment\n")
    assert is_sized()


def test_a_rejected_timing_is_explained_by_its_kept_outputs(host):
    many_shapes(**CASES)
    result, _ = checked(host, "'reused'")
    assert (result["official"], codes(result, "error")) == ("fail", ["reused-output"])


def test_a_gpu_that_refuses_a_second_process_costs_no_check(host, empty_cache, monkeypatch):
    many_shapes(**CASES)
    answer = FakeWorker._answer

    def refusing(worker, request):
        if isinstance(request, p.Measure) and not worker.source:
            return p.Inspected((p.CaseInfo(request.spec, False, 0, 0, None),))
        return answer(worker, request)

    with monkeypatch.context() as patch:
        patch.setattr(FakeWorker, "_answer", refusing)
        refused, _ = checked(host)
    ordinary, _ = checked(host)
    assert [refused[key] for key in ("coverage", "benchmarks")] == [
        ordinary[key] for key in ("coverage", "benchmarks")
    ]
