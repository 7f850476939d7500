files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: eval.py}
lang: py
description: Multiply a vector by its weights.
config: {main: eval.py}
ranking_by: geom
tests:
  - {n: 8, seed: 1}
  - {n: 16, seed: 2}
benchmarks:
  - {n: 32, seed: 3}
  - {n: 64, seed: 4}
