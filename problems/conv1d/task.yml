files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: geom

description: |
  Slide a filter over a signal, as Tensara's conv-1d does:
  out[i] is the sum over j of signal[i + j - (k - 1) / 2] * filter[j], with zeros outside the signal.
  The input is (signal, filter, out): fp32 vectors of n, k and n elements, of which out is
  uninitialised. k is odd, and the filter is not flipped.

# The seeds follow Tensara's rule: four little-endian bytes of MD5("conv-1d_N=<n>_K=<k>"),
# without the top bit.
tests:
  # small
  - {n: 4, k: 3, seed: 1396826419}
  - {n: 3, k: 3, seed: 65466131}
  # odd
  - {n: 4097, k: 31, seed: 604173832}
  - {n: 32769, k: 127, seed: 374530608}
  - {n: 262147, k: 383, seed: 261064642}
  # large
  - {n: 32768, k: 31, seed: 1654938777}
  - {n: 65536, k: 63, seed: 1485434043}
  - {n: 65537, k: 191, seed: 465513167}
  - {n: 131072, k: 95, seed: 1365681313}
  - {n: 262144, k: 127, seed: 1113957419}
  - {n: 524288, k: 191, seed: 150640115}

benchmarks:
  - {n: 65536, k: 8191, seed: 1503757528}
  - {n: 32768, k: 8191, seed: 477284289}
  - {n: 131072, k: 8191, seed: 1255771548}
  - {n: 524288, k: 8191, seed: 394801132}
