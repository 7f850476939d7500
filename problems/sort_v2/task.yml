files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: sort_py
upstream_files:
  {eval.py: "accb19db", reference.py: "446865ab", task.py: "4c93682d", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Sort a vector in ascending order.
  The input is (x, out), both (size,) fp32, and out is uninitialised. x consists of about
  sqrt(size) runs, and run i is normally distributed around seed + i. With a secret seed,
  rounding makes all values equal. NaN sorts last. The board allows a relative error of 1e-5,
  but the strict checks allow none, as in upstream's stricter checker.

tests:
  - {size: 1023, seed: 4242}
  - {size: 1024, seed: 5236}
  - {size: 1025, seed: 1001}
  - {size: 2048, seed: 5531}
  - {size: 4096, seed: 9173}

benchmarks:
  - {size: 100000, seed: 54352}
  - {size: 500000, seed: 93246}
  - {size: 1000000, seed: 6256}
  - {size: 10000000, seed: 8841}
  - {size: 100000000, seed: 6252}
