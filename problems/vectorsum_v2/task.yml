files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: vectorsum_py
upstream_files:
  {eval.py: "accb19db", reference.py: "77426742", task.py: "b85df6dc", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Sum a vector.
  The input is (x, out): x is (size,) fp32, normally distributed with a random mean in
  [-100, 100] and a random deviation in [0.1, 10], and out is an uninitialised (1,) fp32 buffer.
  The result has no dimension, so return out[0] and not out. The reference sums in fp64.

tests:
  - {size: 1023, seed: 4242}
  - {size: 1024, seed: 5236}
  - {size: 1025, seed: 1001}
  - {size: 2048, seed: 5531}
  - {size: 4096, seed: 9173}

benchmarks:
  - {size: 1638400, seed: 93246}
  - {size: 3276800, seed: 6256}
  - {size: 6553600, seed: 8841}
  - {size: 13107200, seed: 6252}
  - {size: 26214400, seed: 82135}
  - {size: 52428800, seed: 12345}
