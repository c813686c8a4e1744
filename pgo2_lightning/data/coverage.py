"""How widely a log varies its action at a given state."""

import numpy as np

from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.data.transitions import Transitions

_PROBES = 1_000
_POOL = 20_000
_POOL_CELLS = 2**23  # wide observations get a smaller pool


def action_coverage(log: Transitions, space: ActionSpace) -> float:
    """1 for a uniform random policy, and 0 for one whose action is fixed by the state.

    Each of a sample of rows is compared with the row nearest to it in standardised state. How
    much their actions differ is divided by how much two uniform draws would. It reads too high
    where neighbours are far apart, as in a small log or one with many independent columns.
    """
    if len(log) < 2:
        return 0.0
    probes, neighbours = _neighbouring_rows(log.observations)
    first = log.actions[probes].reshape(len(probes), -1).astype(np.float64)
    second = log.actions[neighbours].reshape(first.shape)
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


def _neighbouring_rows(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    size = min(len(observations), _POOL, max(_PROBES, _POOL_CELLS // observations[0].size))
    pool = generator.choice(len(observations), size, replace=False)
    states = observations[pool].reshape(size, -1)
    states = states[:, np.ptp(states, axis=0) > 0].astype(np.float64)
    states = (states - states.mean(axis=0)) / states.std(axis=0)
    norms = np.square(states).sum(axis=1)

    nearest = []
    probes = np.arange(min(_PROBES, size))
    for batch in np.array_split(probes, -(-len(probes) // 50)):
        # Squared distances, less the probe's own norm, which does not change their order.
        for probe, distances in zip(batch, norms - 2 * states[batch] @ states.T, strict=True):
            distances[probe] = np.inf
            ties = np.flatnonzero(distances <= distances.min() + 1e-12 * (1 + norms[probe]))
            nearest.append(ties[generator.integers(len(ties))])
    return pool[probes], pool[nearest]
