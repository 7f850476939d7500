"""Optuna's TPE sampler, which suggests the next variant to try."""

import math
import warnings
from importlib.util import find_spec

from popcorn_kit.source.knobs import Point, Space

RANDOM_TRIALS = 6


def is_installed() -> bool:
    return find_spec("optuna") is not None


class OptunaSampler:
    def __init__(self, space: Space, seed: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, IntDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._axes: dict[str, optuna.distributions.BaseDistribution] = {
            knob.name: CategoricalDistribution(range(size))
            if knob.is_categorical
            else IntDistribution(0, size - 1)
            for knob, size in zip(space.knobs, space.sizes, strict=True)
        }
        with warnings.catch_warnings(action="ignore"):  # some versions call this experimental
            sampler = optuna.samplers.TPESampler(
                seed=seed % 2**32, multivariate=True, n_startup_trials=RANDOM_TRIALS
            )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def tell(self, point: Point, speedup: float | None) -> None:
        from optuna.trial import create_trial

        params = dict(zip(self._axes, point, strict=True))
        value = speedup or -math.inf
        self._study.add_trial(create_trial(params=params, distributions=self._axes, value=value))

    def suggest(self) -> Point:
        """Return the next point. It may have been tried already, or break a requirement."""
        from optuna.trial import TrialState

        trial = self._study.ask(self._axes)
        # The search may try a neighbour instead, so discard this trial. `tell` adds the real one.
        self._study.tell(trial, state=TrialState.FAIL)
        return tuple(trial.params[name] for name in self._axes)
