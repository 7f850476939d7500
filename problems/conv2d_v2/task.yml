files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: inputs.py, source: inputs.py}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../utils.py}

lang: py
contract: true
upstream_folder: conv2d_py
upstream_files:
  {eval.py: "accb19db", reference.py: "c2f7e820", task.py: "7c82c2bc", utils.py: "175f60ff"}

# The format requires an entry point. It is the problem's evaluator only if `files` lists it.
config: {main: eval.py}

test_timeout: 180
benchmark_timeout: 180
ranked_timeout: 420
ranking_by: last

description: |
  Cross-correlate a batch of images with a bank of filters, with stride 1 and no padding.
  The input is (x, filters, out), all fp32: x is (batch, channels, size, size), filters is
  (channels, channels, kernelsize, kernelsize), and out is an uninitialised buffer of side
  size - kernelsize + 1. x and filters are normally distributed.

tolerance_note: >-
  On the scored case, this board's tolerance is tighter than the rounding of the reference,
  which is cuDNN's deterministic fp32 kernel. A result must follow cuDNN's order of summation.
  TF32 fails, and so does an exact sum.

tests:
  - {size: 32, kernelsize: 4, channels: 16, batch: 1, seed: 4242}
  - {size: 32, kernelsize: 4, channels: 16, batch: 2, seed: 5236}
  - {size: 64, kernelsize: 4, channels: 32, batch: 1, seed: 1001}
  - {size: 64, kernelsize: 8, channels: 32, batch: 2, seed: 5531}
  - {size: 128, kernelsize: 8, channels: 64, batch: 1, seed: 9173}

benchmarks:
  - {size: 128, kernelsize: 8, channels: 64, batch: 4, seed: 54352}
  - {size: 128, kernelsize: 16, channels: 64, batch: 4, seed: 93246}
  - {size: 256, kernelsize: 16, channels: 128, batch: 2, seed: 6256}
  - {size: 256, kernelsize: 16, channels: 128, batch: 2, seed: 8841}
  - {size: 256, kernelsize: 32, channels: 128, batch: 1, seed: 6252}
