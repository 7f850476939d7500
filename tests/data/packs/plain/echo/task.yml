files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: main.py, source: main.py}
lang: py
description: Say how many nanoseconds a case takes.
config: {main: main.py}
tests:
  - {width_x: 1, up: False, n: 2}
benchmarks:
  - {n: 2}
  - {n: 8}
