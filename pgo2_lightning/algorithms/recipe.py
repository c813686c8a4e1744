"""What the log's own coverage decides: the backup, and the pull toward the log."""

from dataclasses import dataclass, replace

import numpy as np

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.spaces import ActionSpace, BoxActions
from pgo2_lightning.data.table import LogTable, tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.encoders import is_image

_MOST_ON_IMAGES = 0.4  # rows that are near in pixels are not near in state, so coverage reads high


@dataclass(frozen=True)
class Recipe:
    coverage: float
    backup: str
    pull: float
    sharpness: float  # of the prior's advantage weights
    expectile: float  # of a dueling V
    value_bounds: tuple[float, float]  # in the user's units
    table: LogTable | None  # if the log's states recur, whatever the backup

    @classmethod
    def choose(cls, log: Transitions, space: ActionSpace, config: AlgoConfig) -> "Recipe":
        coverage, table = action_coverage(log, space), tabulate(log, space)
        # Part of each of many actions' ranges is very little of the box.
        share = (
            coverage ** max(len(space.low) - 1, 1) if isinstance(space, BoxActions) else coverage
        )
        if is_image(log.observations.shape[1:]):
            share = min(share, _MOST_ON_IMAGES)
        backup = config.backup
        if backup == "tabular" and table is None:
            raise UserError(
                "algo.backup=tabular needs discrete actions and a log whose states recur."
            )
        if backup == "auto" and table is not None:
            backup = "tabular"
        elif backup == "auto":
            backup = "max" if share >= config.wide_coverage else "in_sample"
        pull = config.pull
        if pull is None:
            # Tabular targets already rank every unlogged action last.
            pull = 0.0 if backup == "tabular" else (1 - share) / max(share, 0.01)
        expectile = config.dueling_expectile or (0.8 if isinstance(space, BoxActions) else 0.5)
        bounds = _value_bounds(log, config.gamma)
        # Where the log never varied its action, an advantage is noise, and would only bias μ.
        sharpness = config.prior_sharpness * coverage
        return cls(coverage, backup, pull, sharpness, expectile, bounds, table)

    def model(self, config: ModelConfig) -> ModelConfig:
        """Fourier features resolve single states, and make a bootstrapped maximum diverge."""
        if config.fourier_features is not None:
            return config
        return replace(config, fourier_features=32 if self.backup == "tabular" else 0)


def _value_bounds(log: Transitions, gamma: float) -> tuple[float, float]:
    """The worst and the best logged reward, for ever; or once, if an episode can end."""
    extremes = np.array([log.rewards.min(), log.rewards.max()], dtype=np.float64)
    returns = np.append(extremes / (1 - gamma), extremes if log.terminated.any() else [])
    return float(returns.min()), float(returns.max())


def tabular_targets(table: LogTable, gamma: float) -> np.ndarray:
    """Exact action values, with each unlogged action a clear step below the worst logged one."""
    values = table.action_values(gamma)
    logged = ~np.isnan(values)
    lowest = np.where(logged, values, np.inf).min(1)
    highest = np.where(logged, values, -np.inf).max(1)
    acted = logged.any(1)
    step = max((highest - lowest)[acted].mean(), np.abs(table.rewards).mean())
    return np.where(logged, values, np.where(acted, lowest - step, 0.0)[:, None])
