files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: ../runner.py}
lang: py
description: Multiply a matrix by a weight for each column, and add 1 if has_bias.
config: {main: eval.py}
ranking_by: geom
tests:
  - {Shape: [5, 40], has_bias: False, seed: 1}
  - {Shape: [3, 65], has_bias: True, seed: 2}
benchmarks:
  - {Shape: [8, 64], has_bias: False, seed: 3}
  - {Shape: [16, 64], has_bias: False, seed: 4}
