"""How widely a log varies its action at a given state."""

import numpy as np

from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.data.transitions import Transitions

_PROBES = 1_000
_POOL = 20_000
_POOL_CELLS = 2**23  # wide observations get a smaller pool
_ROWS_A_COLUMN, _MOST_PREDICTED = 10, 100  # with fewer rows, a linear fit would follow their noise
_SLACK = 2  # so that the bound binds only where the first pairing has clearly failed


def action_coverage(log: Transitions, space: ActionSpace) -> float:
    """1 for a uniform random policy, and 0 for one whose action is fixed by the state.

    Each of a sample of rows is compared with the row nearest to it in standardised state. How
    much their actions differ is divided by how much two uniform draws would.

    Among many independent columns no row is near another, and any controller would look random.
    So rows are also paired by a linear prediction of their actions, which bounds the result.
    """
    if len(log) < 2:
        return 0.0
    generator, observations = np.random.default_rng(0), log.observations
    size = min(len(log), _POOL, max(_PROBES, _POOL_CELLS // observations[0].size))
    pool = generator.choice(len(log), size, replace=False)
    states = observations[pool].reshape(size, -1)
    states = states[:, np.ptp(states, axis=0) > 0].astype(np.float64)
    states = (states - states.mean(axis=0)) / states.std(axis=0)
    actions = log.actions[pool].reshape(size, -1).astype(np.float64)
    coverage = _spread(actions, _nearest(states, generator), space)
    if size < _ROWS_A_COLUMN * states.shape[1] or np.ptp(actions, axis=0).max() == 0:
        return coverage
    discrete = isinstance(space, DiscreteActions)
    targets = 1.0 * (actions == np.unique(actions)[:_MOST_PREDICTED]) if discrete else actions
    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0).clip(min=1e-30)
    predicted = states @ np.linalg.lstsq(states, targets)[0]
    return min(coverage, _SLACK * _spread(actions, _nearest(predicted, generator), space))


def _spread(actions: np.ndarray, nearest: np.ndarray, space: ActionSpace) -> float:
    first, second = actions[: len(nearest)], actions[nearest]
    if isinstance(space, DiscreteActions):
        if space.count < 2:
            return 0.0
        return min(1.0, float((first != second).mean()) / (1 - 1 / space.count))
    widths = np.subtract(space.high, space.low)
    free = widths > 0
    if not free.any():
        return 0.0
    # Two uniform draws lie a third of the range apart on average.
    ratios = np.abs(first - second).mean(axis=0)[free] / (widths[free] / 3)
    return min(1.0, float(ratios.mean()))


def _nearest(states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """For each of the first rows, the nearest other one."""
    norms = np.square(states).sum(axis=1)

    nearest = []
    probes = np.arange(min(_PROBES, len(states)))
    for batch in np.array_split(probes, -(-len(probes) // 50)):
        # Squared distances, less the probe's own norm, which does not change their order.
        for probe, distances in zip(batch, norms - 2 * states[batch] @ states.T, strict=True):
            distances[probe] = np.inf
            ties = np.flatnonzero(distances <= distances.min() + 1e-12 * (1 + norms[probe]))
            nearest.append(ties[generator.integers(len(ties))])
    return np.array(nearest)
