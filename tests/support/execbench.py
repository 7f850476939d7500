"""Small problems and solutions in SOL-ExecBench's format."""

import json
from pathlib import Path

from tests.support.kit import write

DEFINITION = {
    "name": "Scale/Rows v1",
    "axes": {
        "rows": {"type": "var"},
        "columns": {"type": "const", "value": 256},
        "pairs": {"type": "expr", "expression": "columns // 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "columns"], "dtype": "float32"},
        "factor": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "scaled": {"shape": ["rows", "columns"], "dtype": "float32"},
        "sums": {"shape": ["rows", "pairs"], "dtype": "float32"},
    },
    "reference": "def run(x, factor):\n    return x * factor, x[:, ::2] + x[:, 1::2]\n",
}
NAME = "scale_rows_v1"
RETURNING = DEFINITION["reference"]
PASSING = """
def run(x, factor, scaled, sums):
    scaled.copy_(x * factor)
    sums += x[:, ::2] + x[:, 1::2]  # the evaluator's outputs start as zeros
"""


def workload(rows, **fields):
    inputs = {"x": {"type": "random"}, "factor": {"type": "scalar", "value": 3}}
    return {"uuid": f"w{rows}", "axes": {"rows": rows}, "inputs": inputs} | fields


def write_problem(folder="problem", workloads=None, **fields):
    write(f"{folder}/definition.json", json.dumps(DEFINITION | fields))
    lines = map(json.dumps, workloads or [workload(8), workload(3)])
    write(f"{folder}/workload.jsonl", "\n".join(lines) + "\n")
    return Path(folder)


def solution(sources, **spec):
    defaults = {
        "languages": ["pytorch"],
        "target_hardware": ["B200"],
        "entry_point": f"{next(iter(sources))}::run",
    }
    listed = [{"path": name, "content": text} for name, text in sources.items()]
    fields = {"name": "s", "definition": DEFINITION["name"], "author": "a"}
    return fields | {"spec": defaults | spec, "sources": listed}


def write_solution(sources, path="problem/solution.json", **spec):
    return write(path, json.dumps(solution(sources, **spec)))


def safetensors(**tensors):
    """A file's bytes, from each tensor's dtype, shape and bytes."""
    header, body = {}, b""
    for name, (dtype, shape, raw) in tensors.items():
        offsets = [len(body), len(body := body + raw)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body
