"""The --json output, which users' scripts rely on. docs/json.md lists the fields."""

import json
import math
from dataclasses import asdict, replace
from typing import Any

from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.comparison import Comparison, Speedup
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import Assembly, CountedCall, Line
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.result import Benchmark, Result
from popcorn_kit.render.coverage import coverage_line
from popcorn_kit.source.problem import Problem

SCHEMA = 1


def document(**fields: Any) -> str:
    """Return the JSON object that a command prints: `fields` and the schema version."""
    return json.dumps(_finite({"schema": SCHEMA, **fields}), allow_nan=False)


def result_json(result: Result) -> dict[str, Any]:
    # Findings and benchmarks are converted below: asdict copies deeply, and an error map has up to
    # 65,536 cells.
    fields = asdict(replace(result, findings=(), benchmarks=()))
    del fields["sources"], fields["score_basis"]
    if result.environment:
        fields["environment"]["emulated"] = result.environment.emulated
    if result.coverage:
        fields["coverage"]["summary"] = coverage_line(result.coverage)
    fields["margins"] = [
        {**each, "spec": format_spec(each["spec"])} for each in fields["margins"] or ()
    ]
    fields["skipped"] = list(map(format_spec, result.skipped or ()))
    return {
        **fields,
        "kernel_us": result.kernel_us,
        "host_us": result.host_us,
        "scoring": result.scoring,
        "verdict": result.verdict,
        "official": result.official,
        "findings": list(map(finding_json, result.findings)),
        "benchmarks": list(map(_benchmark_json, result.benchmarks)),
    }


def partial_result_json(result: Result) -> dict[str, Any]:
    """Return a result's JSON without `official`, which a run of a single case cannot decide."""
    return {key: value for key, value in result_json(result).items() if key != "official"}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {
        **speedup_json(comparison.speedup),
        "cases": [{**asdict(case), **speedup_json(case.speedup)} for case in comparison.cases],
        "counts": [
            {
                "spec": each.spec,
                "scored": each.scored,
                "a": _call_json(each.a),
                "b": _call_json(each.b),
            }
            for each in comparison.counts or ()
        ],
        "findings": list(map(finding_json, comparison.findings)),
        "results": list(map(result_json, comparison.results)),
    }


def _call_json(call: CountedCall | None) -> dict[str, Any] | None:
    if call is None:
        return None
    kernels = list(map(asdict, call.kernels))
    return {"gpu": call.gpu, **call.figures, "blocks_run": call.blocks_run, "kernels": kernels}


def profile_json(profile: Profile) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(profile).items() if key != "result"}
    if profile.counted:
        del fields["counted"]["lines"]
    fields["lines"] = list(map(line_json, profile.counted.lines if profile.counted else ()))
    fields["remainder_us"] = profile.remainder_us
    return {**fields, "results": [partial_result_json(profile.result)]}


def line_json(line: Line) -> dict[str, Any]:
    """A line's counts. Those of a kind of memory that it does not use are left out."""
    fields = asdict(line)
    counts = fields.pop("counts") | {"sectors_per_request": line.counts.sectors_per_request}
    unused: tuple[str, ...] = () if line.counts.global_requests else ("sectors", "needed_sectors")
    unused += () if line.counts.shared_requests else ("bank_conflicts",)
    return {k: v for k, v in (fields | counts).items() if v is not None and k not in unused}


def assembly_json(assembly: Assembly) -> dict[str, Any]:
    kernels = [
        {**asdict(each.resources), **{k: v for k, v in asdict(each).items() if k != "resources"}}
        for each in assembly.listings
    ]
    return {
        **partial_result_json(assembly.result),
        **{"gpu": assembly.gpu, "language": assembly.language, "kernels": kernels},
    }


def problem_json(problem: Problem) -> dict[str, Any]:
    names = ("name", "board", "gpus", "description", "tests", "benchmarks", "ranking_by")
    return {
        **{
            name: getattr(problem, name)
            for name in (*names, "test_timeout", "scored", "tolerance_note")
        },
        "evaluator": problem.evaluator and problem.evaluator.main,
        "has_contract": problem.has_contract,
        "deadline": problem.deadline and problem.deadline.isoformat(),
        "ended": problem.has_ended,
        "path": problem.location and str(problem.location),
    }


def speedup_json(speedup: Speedup | None) -> dict[str, Any]:
    return {
        "verdict": speedup and speedup.verdict,
        "speedup": speedup and speedup.value,
        "interval": speedup and speedup.interval,
        "detectable": speedup and speedup.detectable,
    }


def finding_json(finding: Finding) -> dict[str, Any]:
    fields = {
        **asdict(finding),
        "severity": finding.severity,
        "case": finding.case and format_spec(finding.case),
    }
    del fields["cause"]
    if finding.difference:
        del fields["difference"]["map"]
    return {key: value for key, value in fields.items() if value not in (None, "")}


def _benchmark_json(benchmark: Benchmark) -> dict[str, Any]:
    return {
        **{name: value for name, value in asdict(benchmark).items() if name != "own"},
        "mean_us": benchmark.mean_us,
        "kernel_us": benchmark.kernel_us,
        "host_us": benchmark.host_us,
        **benchmark.sample_statistics,
        "speedup": benchmark.speedup_over("eager"),
    }


def _finite(value: Any) -> Any:
    """Replace NaN and infinities, which JSON lacks, with the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
