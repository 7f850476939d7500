"""The server's statistics, and the interval of a speedup on simulated clocks."""

import random
from collections import Counter

import pytest

from popcorn_kit.model.speedup import estimate, t_quantile
from popcorn_kit.model.stats import RANKED, RANKINGS, interquartile_mean, spread
from popcorn_kit.options import DEFAULT_ROUNDS


def test_the_ranked_stop_rule():
    noisy = [10.0, 11.0, 12.0]
    assert not RANKED.is_met([10.0, 10.0], wall_s=500)
    assert RANKED.is_met([1000.0, 1001.0, 1002.0], 0)  # a standard error of 0.058 %
    assert not RANKED.is_met([1000.0, 1002.0, 1004.0], 0)  # 0.115 %
    assert not RANKED.is_met(noisy * 33, 119)
    assert RANKED.is_met([*noisy * 33, 10.0], 0)
    assert RANKED.is_met(noisy, 121)
    assert RANKED.is_met([sample * 1e6 for sample in noisy], 0)


def test_rankings_and_spread():
    scores = {name: rank([2.0, 32.0, 8.0]) for name, rank in RANKINGS.items()}
    assert scores == pytest.approx({"last": 8, "mean": 14, "geom": 8})
    assert spread(list(range(101))) == (10, 90)


@pytest.mark.parametrize(
    ("probability", "freedom", "value"),
    [
        (0.995, 2, 9.925),
        (0.995, 7, 3.499),
        (0.975, 1, 12.706),
        (0.9, 10, 1.372),
        (0.995, 199, 2.601),
    ],
)
def test_t_quantiles_match_the_tables(probability, freedom, value):
    assert t_quantile(probability, freedom) == pytest.approx(value, abs=1e-3)


def simulated(gain, chance):
    """As on an H100: a bias for each process, ticks of 32 ns, and rare long samples."""

    def process(time):
        time *= chance.gauss(1, 0.008)
        noisy = (chance.gauss(time, 0.3) + 30 * (chance.random() < 0.02) for _ in range(80))
        return interquartile_mean([round(sample / 0.032) * 0.032 for sample in noisy])

    return estimate(*([process(t) for _ in range(DEFAULT_ROUNDS)] for t in (10 * gain, 10)))


def test_the_interval_and_the_detectable_change_mean_what_they_say():
    chance = random.Random(4)
    same = [simulated(1, chance) for _ in range(300)]
    assert Counter(each.verdict for each in same)["no-difference"] >= 292
    detectable = sum(each.detectable for each in same) / len(same)
    found = Counter(simulated(1 + detectable, chance).verdict for _ in range(300))
    assert 255 <= found["faster"] <= 290
    assert simulated(0.95, chance).verdict == "slower"
