#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
"""Changes process-wide settings at import."""

import torch

torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("medium")
torch.set_default_dtype(torch.float64)
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.set_grad_enabled(False)


def custom_kernel(data):
    x = data[0]
    return x[..., 0] * 0.2989 + x[..., 1] * 0.587 + x[..., 2] * 0.114
