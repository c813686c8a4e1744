"""A log's episodes."""

import numpy as np

from pgo2_lightning.data.transitions import Transitions


def episode_starts(log: Transitions) -> np.ndarray:
    """The index of each episode's first transition."""
    return np.flatnonzero(np.append(True, (log.terminated | log.truncated)[:-1]))


def episode_ends(log: Transitions) -> np.ndarray:
    """The index of each episode's last transition."""
    return np.append(episode_starts(log)[1:], len(log)) - 1


def episode_lengths(log: Transitions) -> np.ndarray:
    return np.diff(episode_starts(log), append=len(log))


def episode_returns(log: Transitions) -> np.ndarray:
    """Each episode's undiscounted sum of rewards, in float64."""
    return np.add.reduceat(log.rewards, episode_starts(log), dtype=np.float64)
