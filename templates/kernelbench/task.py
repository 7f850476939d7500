"""The types of any KernelBench problem: the arguments of Model.forward, and its result."""

from typing import Any, TypeAlias

import torch

input_t: TypeAlias = tuple[Any, ...]
output_t: TypeAlias = torch.Tensor
