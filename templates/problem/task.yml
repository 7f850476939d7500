# The example is a softmax over rows. Replace it with your problem, here and in the three .py files.
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: utils.py}

lang: py

# task.py and inputs.py state the legal inputs, the tolerance and the edge cases.
contract: true

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

# The score: the mean time of the last benchmark case. Or `mean` or `geom`, over all of them.
ranking_by: last

description: |
  Softmax over each row of a matrix.
  The input is (x, out): x is (rows, columns) fp32, and out is an uninitialised buffer like it.

# Each case's keys are the arguments of generate_input.
tests:
  - {rows: 4, columns: 128, seed: 1}
  - {rows: 33, columns: 1000, seed: 2}

benchmarks:
  - {rows: 256, columns: 1024, seed: 3}
  - {rows: 1024, columns: 4096, seed: 4}
