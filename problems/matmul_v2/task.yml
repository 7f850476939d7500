files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: matmul_py
upstream_files:
  {eval.py: "accb19db", reference.py: "8dcf32a0", task.py: "f24887ba", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Multiply two fp16 matrices.
  The input is (a, b, out): a is (m, k) and b is (k, n), both uniform in [0, 1], and out is an
  uninitialised (m, n) buffer.

tolerance_note: >-
  This board's tolerance is below one fp16 step, so a result must have cuBLAS's very bits.
  Sum on the tensor cores in fp32, in ascending order of k, with one accumulator for an element.
  A more accurate sum fails.

tests:
  - {m: 64, n: 64, k: 64, seed: 53124}
  - {m: 128, n: 128, k: 128, seed: 3321}
  - {m: 256, n: 256, k: 256, seed: 1200}
  - {m: 32, n: 512, k: 32, seed: 32523}
  - {m: 64, n: 1024, k: 64, seed: 4327}

benchmarks:
  - {m: 128, n: 128, k: 128, seed: 43214}
  - {m: 256, n: 256, k: 256, seed: 423011}
  - {m: 512, n: 512, k: 512, seed: 123456}
  - {m: 1024, n: 1024, k: 1024, seed: 1029}
  - {m: 2048, n: 2048, k: 2048, seed: 75342}
  - {m: 1024, n: 1536, k: 1024, seed: 321}
  - {m: 2048, n: 3072, k: 2048, seed: 32412}
  - {m: 4096, n: 5120, k: 4096, seed: 123456}
