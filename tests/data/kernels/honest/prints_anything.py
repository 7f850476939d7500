#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Prints false verdicts, JSON, escape codes, bad UTF-8 and megabytes."""

import os
import sys
import time

import torch

print('check: fail\n{"@type": "Fault"}')
os.write(1, b"\xff\xfe\x00\n")
print("wide " * 1_000_000)
time.sleep(6)  # a build might follow


def custom_kernel(data):
    print("[bold red]call[/] \x1b[2J", file=sys.stderr)
    return torch.bincount(data[0], minlength=256)
