"""A problem in KernelBench's format."""

import torch
from torch import nn

rows, features = 6, 32


class Model(nn.Module):
    """A linear layer, a ReLU and a factor."""

    def __init__(self, features, factor=2.0):
        super().__init__()
        self.linear, self.factor = nn.Linear(features, features), factor

    def forward(self, x):
        return self.linear(x).relu() * self.factor


def get_inputs():
    return [torch.randn(rows, features)]


def get_init_inputs():
    return [features]
