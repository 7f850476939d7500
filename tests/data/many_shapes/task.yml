files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: eval.py}
lang: py
description: The absolute values of a batch of matrices. The last scored case is too large for a test.
config: {main: eval.py}
ranking_by: geom
tests:
  - {batch: 2, n: 4, seed: 1}
  - {batch: 2, n: 8, seed: 2}
  - {batch: 2, n: 16, seed: 3}
benchmarks:
  - {batch: 64, n: 4, seed: 4}
  - {batch: 4, n: 32, seed: 5}
  - {batch: 8192, n: 64, seed: 6}
