import torch


def generate_input(n, seed):
    """It names a GPU in the ways that upstream's generators do."""
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.rand(n, device="cuda", generator=generator).cuda()
    return x, torch.rand(n, device=torch.device("cuda:0"), generator=generator).to("cuda")


def ref_kernel(data):
    return data[0] * data[1]


def check_implementation(data, output):
    return torch.allclose(output, ref_kernel(data), rtol=1e-4, atol=1e-6), "not the product"
