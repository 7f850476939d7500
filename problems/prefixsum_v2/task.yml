files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: prefixsum_py
upstream_files:
  {eval.py: "accb19db", reference.py: "d0dd09ff", task.py: "b85df6dc", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Compute the inclusive prefix sums of a vector.
  The input is (x, out), both (size,) fp32. x is normally distributed, and out is uninitialised.
  The reference sums in fp64, and both tolerances are 1e-5 times the square root of size. As in
  upstream's stricter checker, the strict checks require an fp32 result. They warn of an error
  beyond that checker's rtol of 1e-5 and atol of 1e-6 (1 + the Euclidean norm of x).

tests:
  - {size: 1023, seed: 4242}
  - {size: 1024, seed: 5236}
  - {size: 1025, seed: 1001}
  - {size: 2048, seed: 5531}
  - {size: 4096, seed: 9173}

benchmarks:
  - {size: 262144, seed: 12345}
  - {size: 524288, seed: 67890}
  - {size: 1048576, seed: 13579}
  - {size: 2097152, seed: 24680}
  - {size: 4194304, seed: 35791}
  - {size: 8388608, seed: 46802}
  - {size: 16777216, seed: 57913}
  - {size: 33554432, seed: 68024}
  - {size: 67108864, seed: 79135}
  - {size: 134217728, seed: 80246}
  - {size: 268435456, seed: 91357}
