"""What the log's own coverage decides: the backup, and the pull toward the log."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.units import Units

_NO_TABLE = "algo.backup=tabular needs discrete actions and a log whose states recur."
_MOST_ON_IMAGES = 0.4  # rows that are near in pixels are not near in state, so coverage reads high


@dataclass(frozen=True)
class Recipe:
    backup: str
    pull: float
    sharpness: float  # of the prior's advantage weights
    expectile: float  # of a dueling V
    value_bounds: tuple[float, float]  # in the user's units

    @classmethod
    def choose(cls, spec: Spec, config: AlgoConfig) -> "Recipe":
        coverage, space = spec.coverage, spec.space
        # Part of each of many actions' ranges is very little of the box. This power and
        # `wide_coverage` were chosen on one development seed of the maze, Walker2d and power.
        share = (
            coverage ** max(len(space.low) - 1, 1) if isinstance(space, BoxActions) else coverage
        )
        if is_image(spec.state_shape):
            share = min(share, _MOST_ON_IMAGES)
        backup = config.backup
        if backup == "tabular" and not spec.tabular:
            raise UserError(_NO_TABLE)
        if backup == "auto" and spec.tabular:
            backup = "tabular"
        elif backup == "auto":
            backup = "max" if share >= config.wide_coverage else "in_sample"
        pull = config.pull
        if pull is None:
            # Tabular targets already rank every unlogged action last.
            pull = 0.0 if backup == "tabular" else (1 - share) / max(share, 0.01)
        # An expectile is optimistic about luck too, and did worse than the mean on Breakout.
        expectile = config.dueling_expectile or (0.8 if isinstance(space, BoxActions) else 0.5)
        bounds = _value_bounds(spec, config.gamma)
        # Where the log never varied its action, an advantage is noise, and would only bias μ.
        sharpness = config.prior_sharpness * coverage
        return cls(backup, pull, sharpness, expectile, bounds)

    def model(self, config: ModelConfig) -> ModelConfig:
        """Fourier features resolve single states, and make a bootstrapped maximum diverge."""
        if config.fourier_features is not None:
            return config
        return replace(config, fourier_features=32 if self.backup == "tabular" else 0)


def _value_bounds(spec: Spec, gamma: float) -> tuple[float, float]:
    """The worst and the best logged reward, for ever; or once, if an episode can end."""
    extremes = np.array(spec.reward_range)
    returns = np.append(extremes / (1 - gamma), extremes if spec.terminates else [])
    return float(returns.min()), float(returns.max())


def tabular_targets(log: Transitions, units: Units) -> tuple[Tensor, Tensor]:
    """Each state's exact action values in the critic's units, and each row's state.

    An unlogged action is put a clear step below the worst logged one.
    """
    if (table := tabulate(log, units.space)) is None:
        raise UserError(_NO_TABLE)
    values = table.action_values(units.value.gamma)
    logged = ~np.isnan(values)
    lowest = np.where(logged, values, np.inf).min(1)
    highest = np.where(logged, values, -np.inf).max(1)
    acted = logged.any(1)
    step = max((highest - lowest)[acted].mean(), np.abs(table.rewards).mean())
    exact = torch.tensor(np.where(logged, values, np.where(acted, lowest - step, 0.0)[:, None]))
    device = units.mean.device
    return units.value.value(exact).float().to(device), torch.tensor(table.row_states).to(device)
