files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: histogram_py
upstream_files:
  {eval.py: "accb19db", reference.py: "92c1db5c", task.py: "0fae989a", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Count how often each byte value occurs.
  The input is (x, out): x holds `size` bytes, and out is 256 uninitialised int64 counters.
  About `contention` percent of x is one hot value. The board's own text speaks of a range
  of 0 to 100 and of size/16 bins; its code, and so this problem, has 256 bins.

tests:
  - {size: 5120, contention: 10, seed: 9991}
  - {size: 7840, contention: 10, seed: 2105}
  - {size: 30080, contention: 10, seed: 9999}
  - {size: 30080, contention: 90, seed: 4254}
  - {size: 100000, contention: 10, seed: 1212}

benchmarks:
  - {size: 1310720, contention: 10, seed: 6252}
  - {size: 2621440, contention: 10, seed: 8841}
  - {size: 2621440, contention: 40, seed: 3411}
  - {size: 2621440, contention: 90, seed: 8753}
  - {size: 5242880, contention: 10, seed: 6252}
  - {size: 10485760, contention: 10, seed: 8841}
