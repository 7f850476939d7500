files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: grayscale_py
upstream_files:
  {eval.py: "accb19db", reference.py: "d4045a57", task.py: "edea4688", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Turn a square RGB image into grey: 0.2989 R + 0.5870 G + 0.1140 B.
  The input is (x, out): x is (size, size, 3) fp32 in [0, 1], and out is an uninitialised
  (size, size) fp32 buffer.

tests:
  - {size: 128, seed: 1001}
  - {size: 256, seed: 5531}
  - {size: 512, seed: 9173}

benchmarks:
  - {size: 512, seed: 54352}
  - {size: 1024, seed: 93246}
  - {size: 2048, seed: 6256}
  - {size: 4096, seed: 8841}
  - {size: 8192, seed: 6252}
  - {size: 16384, seed: 54352}
