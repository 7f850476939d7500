files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: ../runner.py}
lang: py
description: A unit vector along the given one, in either direction.
config: {main: eval.py}
tests:
  - {n: 9, seed: 1}
  - {n: 9, seed: 2, kind: tiny}
benchmarks:
  - {n: 64, seed: 3}
