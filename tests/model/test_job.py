import pytest

from popcorn_kit.model.job import is_model


@pytest.mark.parametrize(
    ("device", "gpu", "counts"),
    [
        ("NVIDIA H100 80GB HBM3", "H100", True),
        ("NVIDIA A100-SXM4-80GB", "A100", True),
        ("NVIDIA A100 80GB PCIe", "A100", True),
        ("NVIDIA H100 PCIe", "H100", False),
        ("NVIDIA H100 NVL", "H100", False),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", "H100", False),
        ("NVIDIA A100-SXM4-40GB", "A100", False),
        ("NVIDIA L40S", "L4", False),
    ],
)
def test_only_the_servers_edition_counts_as_its_card(device, gpu, counts):
    assert is_model(device, gpu) == counts
