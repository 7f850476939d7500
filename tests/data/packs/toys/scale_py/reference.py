import torch

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
BIAS = 1


def generate_input(Shape, has_bias, seed):
    generator = torch.Generator(DEVICE).manual_seed(seed)
    x = torch.rand(Shape, device=DEVICE, generator=generator) + 1
    weight = torch.rand(Shape[1], device=DEVICE, generator=generator) + 1
    return x, {"weight": weight, "has_bias": bool(has_bias)}, torch.empty_like(x)


def _shift(settings):
    # A comment that the server would refuse, since it names a stream.
    return BIAS * settings["has_bias"]


def ref_kernel(data):
    x, settings, _ = data
    return x.double() * settings["weight"] + _shift(settings)


def check_implementation(data, output):
    is_close = torch.allclose(output.double(), ref_kernel(data), rtol=2e-3, atol=1e-4)
    return is_close, "too far from the reference"
