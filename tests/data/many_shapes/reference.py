import torch


def generate_input(batch, n, seed, signs="mixed"):
    generator = torch.Generator("cuda").manual_seed(seed)
    x = torch.rand(batch, n, n, device="cuda", generator=generator) - 0.5
    if signs == "first_positive":
        x[0].abs_()
    return x


def ref_kernel(data):
    return data.abs()


def check_implementation(data, output):
    return torch.allclose(output, ref_kernel(data), rtol=1e-5, atol=1e-8), "not the absolute values"
