"""SOL-ExecBench's inputs and its rule for a match, on the CPU's own tensors."""

import math

import pytest
import torch

from popcorn_kit.model.execbench import Definition, MatchRule, Operand, Workload
from popcorn_kit.worker.execbench import inputs
from popcorn_kit.worker.execbench.matching import match, tolerance_used
from popcorn_kit.worker.verify.outliers import marked, recur

RULE = MatchRule(0.01, 0.01, 0.99, None, False)


@pytest.fixture
def drawn(monkeypatch):
    monkeypatch.setattr(inputs, "DEVICE", torch.device("cpu"))

    def draw(name, dtype="float32", description=""):
        operand = Operand(name, dtype, ("n", "64"), description)
        definition = Definition("d", "", {}, {}, {}, (operand,), (), None, (), 0, 1)
        torch.manual_seed(0)
        return inputs.make_inputs(definition, Workload({}, RULE), {"n": 64}, None)[0]

    return draw


def test_a_tensors_name_or_description_decides_its_values(drawn):
    normal = drawn("hidden_states")
    assert torch.equal(drawn("q_proj_weight"), normal / 8)
    assert torch.equal(drawn("rstd1"), normal.abs() + 0.1)
    assert torch.equal(drawn("rope_sin"), normal.clamp(-math.pi, math.pi).sin())
    assert torch.equal(drawn("p", description="Softmax output"), normal.softmax(-1))
    assert drawn("input_layernorm_weight").unique().tolist() == [1]
    assert drawn("norm2_bias").unique().tolist() == [0]
    assert drawn("text_mask").unique().tolist() == [0, 1]
    assert torch.equal(drawn("attention_mask") < -1e38, torch.ones(64, 64).triu(1).bool())
    assert -5 <= drawn("A_log").min() < drawn("A_log").max() <= -1
    assert drawn("weight", "float8_e4m3fn").float().abs().max() == 2
    assert drawn("ids", "int32").min() == -1024
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nearest = (normal.abs()[..., None] - magnitudes).abs().argmin(-1) + 8 * (normal < 0)
    packed = drawn("x", "float4_e2m1fn_x2").view(torch.uint8)
    assert torch.equal(packed.long(), nearest[:, ::2] + 16 * nearest[:, 1::2])


@pytest.mark.parametrize(
    ("got", "want", "rule", "complaint"),
    [
        ({0: 9, 1: 9}, {}, {}, None),
        ({0: 9, 1: 9, 2: 9}, {}, {}, "has 3 of 200 elements beyond the tolerance"),
        ({0: 9}, {}, {"error_cap": 7}, "is off by up to 8"),
        ({0: math.nan}, {}, {}, "has NaN or infinity,"),
        ({0: -math.inf}, {0: -math.inf}, {}, "has NaN or infinity,"),
        ({0: -math.inf}, {0: -math.inf}, {"allows_negative_infinity": True}, None),
        ({}, {0: -math.inf}, {"allows_negative_infinity": True}, "in the reference"),
        (dict.fromkeys(range(200), 0), {}, {"atol": 2}, "is all zeros"),
        (dict.fromkeys(range(200), 1e-30), {}, {"atol": 2}, "is all zeros"),
        (dict.fromkeys(range(200), 0), dict.fromkeys(range(200), 1e-30), {}, None),
    ],
)
def test_the_evaluators_rule_for_a_match(got, want, rule, complaint):
    pair = (torch.tensor([float(each.get(at, 1)) for at in range(200)]) for each in (got, want))
    found = match(*pair, MatchRule(**vars(RULE) | rule)).complaint
    assert found is None if complaint is None else complaint in found


def test_a_missed_tail_recurs_even_among_zeros_and_a_tie_does_not():
    def marks(seed, spoil):
        want = torch.randn(4000, generator=torch.Generator().manual_seed(seed)) > 0.5
        return marked(want & ~spoil(seed), want, (0.01, 0.01))

    def recurs(spoil):
        return recur(marks(0, spoil).is_gross, marks(1, spoil))

    assert recurs(lambda seed: torch.arange(4000) >= 3900)
    assert not recurs(lambda seed: torch.arange(4000) % 100 == seed)


def test_the_margin_leaves_out_the_elements_that_may_be_off():
    want = torch.ones(200)
    got = torch.cat([want[:2] + 5, want[2:4] + 0.0099, want[4:]])
    assert tolerance_used(got, want, RULE) == 0.5
