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
ranking_by: last

description: |
  3-D max pooling as torch.nn.functional.max_pool3d does it (KernelBench level 1, task 43).
  The input is (x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, out):
  x is (batch, channels, depth, height, width) fp32, the four settings are ints that apply
  to all three axes, and out is an uninitialised fp32 buffer for the values. Return the
  values, or (values, int64 indices) if return_indices is true.

tests:
  - {batch: 1, channels: 2, depth: 8, height: 8, width: 8,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4301}
  - {batch: 2, channels: 3, depth: 16, height: 16, width: 16,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4302}
  - {batch: 1, channels: 3, depth: 32, height: 32, width: 32,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4303}
  - {batch: 1, channels: 1, depth: 64, height: 64, width: 64,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4304}

benchmarks:
  - {batch: 16, channels: 32, depth: 128, height: 128, width: 128,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4305}
  - {batch: 16, channels: 32, depth: 64, height: 64, width: 64,
     kernel: 3, stride: 2, padding: 1, dilation: 3, ceil: 0, indices: 0, seed: 4306}
