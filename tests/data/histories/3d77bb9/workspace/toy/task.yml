description: A toy.
files: [{name: reference.py, source: reference.py}, {name: submission.py, source: "@SUBMISSION@"}]
ranking_by: geom
tests: [{size: 16, seed: 1}]
benchmarks: [{size: 4096, seed: 2, shape: "[1, 2]"}, {size: 8192, seed: 3, shape: "[3, 4]"}]
