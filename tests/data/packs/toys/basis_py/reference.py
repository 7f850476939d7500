import torch


def generate_input(n, seed, kind="plain"):
    x = torch.randn(n, generator=torch.Generator().manual_seed(seed))
    return (x * (1e-3 if kind == "tiny" else 1)).to("cuda" if torch.cuda.device_count() else "cpu")


def ref_kernel(data):
    return data / data.norm()


def check_implementation(data, output):
    is_along = abs(abs(output @ data) / data.norm() - 1) < 1e-4
    return "" if is_along and abs(output.norm() - 1) < 1e-4 else "not a unit vector along x"
