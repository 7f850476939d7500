"""--brief: a command's JSON, cut down to what decides the next edit. It keeps the fields' names."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from popcorn_kit.model.findings import EFFECTS

Fields = dict[str, Any]
_FINDINGS, _WITH_EVIDENCE, _ROWS, _CASES = 5, 2, 5, 16
_MARGINS, _TABLES = 3, 3
_MESSAGE, _DETAIL, _OUTPUT = 300, 450, 200  # characters
_RESULT = "file problem verdict official score_us cases_run cases_skipped run change"
_LEFT_OUT = ("knobs", "objective", "base_us", "influence", "seconds", "counters", "devices")
_ROW_FIELDS = {
    "cases": "spec verdict speedup kernel_us",
    "finalists": "knobs score_us is_base verdict speedup",
    "stages": "name gap_us duration_us",
    "lines": "file line instructions sectors_per_request bank_conflicts atomic_conflicts spills",
    "trials": "knobs status score_us speedup message registers spill_bytes",
}
_COUNTS = (
    "gpu instructions global_bytes sectors_per_request bank_conflicts local_bytes "
    "atomic_conflicts divergent_branches registers spill_bytes blocks blocks_run"
)
_KERNELS, _OPCODES, _DIFF_LINES = 8, 12, 40


def brief(fields: Mapping[str, Any]) -> Fields:
    short = {key: value for key, value in fields.items() if key not in _LEFT_OUT}
    if trials := fields.get("trials"):
        short["trials"] = list(map(_trial, sorted(trials, key=_trial_order)))
    if counts := fields.get("counts"):
        short |= _first("counts", list(map(_counted_case, counts)), _CASES)
    if changes := fields.get("changes"):
        changed = [
            each | _first("diff", each["diff"], _DIFF_LINES) for each in changes if each["diff"]
        ]
        short |= _first("changes", changed, _ROWS)
    for key in _ROW_FIELDS.keys() & short.keys():
        rows = [_only(row, _ROW_FIELDS[key]) for row in short[key]]
        short |= _first(key, rows, _CASES if key == "cases" else _ROWS)
    if "findings" in fields:
        short |= _findings(fields["findings"])
    if tables := fields.get("tables"):
        latest_first = sorted(tables, key=lambda each: -each["latest"])
        short |= _first("tables", list(map(_case_table, latest_first)), _TABLES)
    if audit := fields.get("audit"):
        short["audit"] = _audit(audit)
    for key, shorten in (("results", _result), ("per_case", brief)):
        if key in fields:
            short[key] = list(map(shorten, fields[key]))
    return short


def _audit(audit: Mapping[str, Any]) -> Fields:
    """The totals, and the cells and commands of the failures."""
    short = _only(audit, "too_large counts resumed pairs pairs_covered inputs_per_minute")
    short |= _first("cells", [cell for cell in audit["cells"] if cell.get("wrong")], _CASES)
    return short | _first("failures", [_only(f, "code replay") for f in audit["failures"]], _ROWS)


def brief_job(fields: Mapping[str, Any]) -> Fields:
    """A job on the server, without the tests that passed, and each case with its main figures."""

    def change(each: Mapping[str, Any]) -> Fields:
        moved = [case for case in each["cases"] if not case["within_noise"]]
        moved.sort(key=lambda case: -case["ratio"])
        short = _only(each, "run file phase score_us ratio within_noise")
        short["noise"] = _only(each["noise"], "share basis repeats")
        return short | _first("cases", [_only(case, "spec ratio") for case in moved], _CASES)

    job = fields["submission"]
    short = {key: fields[key] and change(fields[key]) for key in ("change", "best")}
    return {**fields, **short, "submission": job | {"phases": list(map(_phase, job["phases"]))}}


def _phase(each: Mapping[str, Any]) -> Fields:
    cases = [case for case in each["cases"] if case["status"] != "pass" or case["mean_us"]]
    cases.sort(key=lambda case: case["status"] == "pass")  # so that no failure is left out
    rows = [_only(case, "spec status mean_us") | _texts(case, "message") for case in cases]
    short = _only(each, "name secret passed exit_code") | _texts(each, "stdout stderr")
    remarks = {} if each["passed"] else {"remarks": each["remarks"][:_ROWS]}
    return short | _first("cases", rows, _CASES) | remarks


def _texts(fields: Mapping[str, Any], names: str) -> Fields:
    return {name: _cut(fields[name], _DETAIL) for name in names.split() if fields[name]}


def brief_run(run: Mapping[str, Any]) -> Fields:
    """A run of `pk history show`, with only the names of its sources."""
    parts = {key: run[key] for key in ("comparison", "profile", "tuning") if run[key]}
    short = {**run, **{key: brief(part) for key, part in parts.items()}}
    if job := run["submission"]:
        short["submission"] = job | {"phases": list(map(_phase, job["phases"]))}
    return short | {"result": _result(run["result"]), "sources": list(run["sources"] or ())}


def _case_table(table: Mapping[str, Any]) -> Fields:
    """Every case, since any may be the one to work on, but with fewer digits."""

    def case(each: Mapping[str, Any]) -> Fields:
        times_us = [float(f"{time:.4g}") for time in each["times_us"]]
        figures = {name: round(each[name], 3) for name in ("weight", "ratio", "gain")}
        return {**each, "times_us": times_us, **figures}

    versions = [_only(each, "run path note score_us ranked_us") for each in table["versions"]]
    return {**table, "versions": versions, "cases": list(map(case, table["cases"]))}


def _trial_order(trial: Mapping[str, Any]) -> tuple[float, bool, int]:
    """The fastest first. Without times, those with a message, and then those that spill."""
    return trial["score_us"] or math.inf, not trial["message"], -(trial["spill_bytes"] or 0)


def _trial(trial: Mapping[str, Any]) -> Fields:
    return {**trial, "message": _cut(trial["message"], _MESSAGE) or None}


def _counted_case(case: Mapping[str, Any]) -> Fields:
    return {**case, **{side: case[side] and _only(case[side], _COUNTS) for side in "ab"}}


def _kernel(kernel: Mapping[str, Any]) -> Fields:
    """A kernel of `pk asm`, with a tally of its commonest instructions in place of its code."""
    code = (each.split() for block in kernel["code"] for each in block["instructions"])
    names = (next((w for w in words if w[0] not in "@{}"), ":").rstrip(";") for words in code)
    opcodes = Counter(name for name in names if not name.endswith(":"))
    short = _only(kernel, "registers spill_bytes stack_bytes shared_bytes occupancy")
    tally = {"instructions": opcodes.total(), "opcodes": dict(opcodes.most_common(_OPCODES))}
    return {"name": _cut(kernel["name"], _OUTPUT), **short, **tally}


def _result(result: Mapping[str, Any]) -> Fields:
    short = {key: result[key] for key in _RESULT.split() if key in result}
    short |= _only(result, "kernel_us host_us target gpu language")
    if sol := result.get("sol"):
        short["sol"] = _only(sol, "why_none" if sol["score"] is None else "score")
    if kernels := result.get("kernels"):
        launched_first = sorted(kernels, key=lambda each: not each["occupancy"])
        short |= _first("kernels", list(map(_kernel, launched_first)), _KERNELS)
    if coverage := result["coverage"]:
        tallies = {name: coverage[name] for name in ("tests", "scored", "others", "strict")}
        short["coverage"] = {
            name: {k: n for k, n in each.items() if n} for name, each in tallies.items()
        }
        short["coverage"]["summary"] = coverage["summary"]
    short["environment"] = result["environment"] and _only(result["environment"], "name emulated")
    times = list(map(_benchmark, result["benchmarks"]))
    short |= _first("benchmarks", times, _CASES) | _findings(result["findings"])
    short |= _margins(result["margins"])
    if slower := result.get("slower"):
        short |= _first("slower", [_only(case, "spec ratio run") for case in slower], _ROWS)
    if output := result["output"].strip():
        short["output"] = output if len(output) <= _OUTPUT else f"[cut]{output[-_OUTPUT:]}"
    return short


def _benchmark(benchmark: Mapping[str, Any]) -> Fields:
    kernel = " kernel_us" if benchmark["host_us"] else ""
    return _only(benchmark, f"spec scored mean_us{kernel} speedup clock_note")


def _margins(margins: Sequence[Fields]) -> Fields:
    """The cases nearest to the tolerance. Without one, the checker's reports on the last cases."""
    telling = [each for each in reversed(margins) if each["tolerance_used"] or each["report"]]
    telling.sort(key=lambda each: -(each["tolerance_used"] or 0))
    rows = [
        _only(each | {"report": each["report"] or None}, "spec tolerance_used report")
        for each in telling
    ]
    return _first("margins", rows, _MARGINS) if rows else {}


def _findings(findings: Sequence[Mapping[str, Any]]) -> Fields:
    """Errors first, and one of each code before the repeats."""
    kinds = [(EFFECTS.index(each["effect"]), each["code"]) for each in findings]
    order = sorted(range(len(kinds)), key=lambda n: (kinds[n][0], kinds.index(kinds[n]) < n))
    shown = [_finding(findings[n], place < _WITH_EVIDENCE) for place, n in enumerate(order)]
    return _first("findings", shown, _FINDINGS)


def _finding(finding: Mapping[str, Any], with_evidence: bool) -> Fields:
    short = _only(finding, "code effect severity file line case trigger")
    short["message"] = _cut(finding.get("message", ""), _MESSAGE)
    if with_evidence and "detail" in finding:
        short["detail"] = _cut(finding["detail"], _DETAIL)
    if with_evidence and (difference := finding.get("difference")):
        size = "is_poisoned" if difference.get("is_poisoned") else "max_abs"
        short["difference"] = _only(difference, f"wrong total {size}")
        short["difference"] |= {key: difference[key][:1] for key in ("patterns", "worst")}
    return short


def _only(fields: Mapping[str, Any], names: str) -> Fields:
    kept = {name: fields[name] for name in names.split() if fields.get(name) is not None}
    return {k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in kept.items()}


def _first(key: str, rows: Sequence[Fields], limit: int) -> Fields:
    more = {f"{key}_left_out": len(rows) - limit} if len(rows) > limit else {}
    return {key: rows[:limit], **more}


def _cut(text: str, limit: int) -> str:
    """Keep both ends: a compiler's error comes first, and a traceback's last."""
    return text if len(text) <= limit else f"{text[: limit // 2]}[cut]{text[-limit // 2 :]}"
