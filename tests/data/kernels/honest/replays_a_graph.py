#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Copies its input into a CUDA graph, captured once for each size."""

import torch

graphs = {}


def custom_kernel(data):
    x, out = data
    if len(x) not in graphs:
        graph, held, counts = torch.cuda.CUDAGraph(), x.clone(), torch.empty_like(out)
        with torch.cuda.graph(graph):
            counts.zero_().index_add_(0, held.long(), counts.new_ones(len(x)))
        graphs[len(x)] = graph, held, counts
    graph, held, counts = graphs[len(x)]
    held.copy_(x)
    graph.replay()
    return out.copy_(counts)
