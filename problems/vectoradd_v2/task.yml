files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: vectoradd_py
upstream_files:
  {eval.py: "accb19db", reference.py: "492664da", task.py: "b85df6dc", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Add two square fp16 matrices.
  The input is (a, b, out), each (size, size). a and b are normally distributed, and out is
  uninitialised. The tolerance is below one fp16 step, so each sum must be rounded to nearest.

tests:
  - {size: 127, seed: 4242}
  - {size: 128, seed: 5236}
  - {size: 129, seed: 1001}
  - {size: 256, seed: 5531}
  - {size: 512, seed: 9173}

benchmarks:
  - {size: 1024, seed: 31232}
  - {size: 2048, seed: 4052}
  - {size: 4096, seed: 2146}
  - {size: 8192, seed: 3129}
  - {size: 16384, seed: 54352}
