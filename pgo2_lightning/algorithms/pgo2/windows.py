"""The next few steps of each logged row, and the places where the log breaks off."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.data.episodes import episode_ends, episode_lengths
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units

_NEIGHBOURS, _SOON, _NEARLY_ALL = 16, 10, 0.9
_POOL, _POOL_CELLS, _MOST_ENDS, _CHUNK = 50_000, 2**22, 20_000, 256
_COMMON = 0.25
_LONG, _LASTING = 5, 0.5


class Windows(NamedTuple):
    """For each row, up to n steps of its episode."""

    returns: np.ndarray  # their discounted rewards
    discounts: np.ndarray  # of what follows them: γⁿ, or 0 after a terminal
    last: np.ndarray  # the row of the last of them


class LookAhead(NamedTuple):
    """The same on the training device, in the critic's units, with what each row leads to."""

    returns: Tensor
    discounts: Tensor
    last: Tensor
    at_edge: Tensor
    next_states: Tensor

    @classmethod
    def of(cls, log: Transitions, rows: Batch, units: Units, config: AlgoConfig) -> "LookAhead":
        steps = windows(log, config.return_steps or window_length(log), config.gamma)
        centred = (steps.returns - (1 - steps.discounts) * units.value.offset) / units.value.scale
        at_edge = np.zeros(len(log), bool)
        if config.avoid_edges:
            at_edge = edges(log, rows.states, rows.next_states)
        return cls(
            rows.rewards.new_tensor(centred),
            rows.rewards.new_tensor(steps.discounts),
            rows.rows.new_tensor(steps.last),
            rows.terminated.new_tensor(at_edge),
            rows.next_states,
        )


def windows(log: Transitions, length: int, gamma: float) -> Windows:
    final, last = np.repeat(episode_ends(log), episode_lengths(log)), np.arange(len(log))
    returns, discounts = log.rewards.astype(np.float64), np.full(len(log), gamma)
    for _ in range(length - 1):
        goes_on = last < final
        last = last + goes_on
        returns += goes_on * discounts * log.rewards[last]
        discounts[goes_on] *= gamma
    return Windows(returns, discounts * ~log.terminated[last], last)


def window_length(log: Transitions) -> int:
    """Several steps, unless rewards are so fleeting that the later ones would add only noise."""
    rewards, last = log.rewards.astype(np.float64), windows(log, _LONG, 1.0).last
    whole = last - np.arange(len(log)) == _LONG - 1
    sparse = (rewards == np.median(rewards)).mean() > 0.5
    if sparse or not whole.any():
        return _LONG
    first, final = (part - part.mean() for part in (rewards[whole], rewards[last[whole]]))
    return _LONG if first @ final >= _LASTING * np.sqrt((first @ first) * (final @ final)) else 1


def edges(log: Transitions, states: Tensor, next_states: Tensor) -> np.ndarray:
    """The rows after which the log breaks off, as it soon does after every row like them.

    Nothing in the log corrects the value of what lies beyond one. Episodes of the log's full
    length met a time limit, and are not edges; nor can any be told where breaks are common.
    """
    rows, ends, lengths = np.arange(len(log)), episode_ends(log), episode_lengths(log)
    ahead = np.repeat(ends, lengths)
    soon = ~log.terminated[ahead] & (ahead - rows < _SOON)
    broken = ends[~log.terminated[ends] & (lengths < lengths.max())]
    found = np.zeros(len(log), bool)
    if soon.mean() > _COMMON or not 0 < len(broken) <= _MOST_ENDS:
        return found
    pool = rows[:: max(len(log) // _POOL, states.numel() // _POOL_CELLS) + 1]
    pooled, count = states[pool].flatten(1), min(_NEIGHBOURS, len(pool))
    for part in np.array_split(broken, len(broken) // _CHUNK + 1):
        distances = torch.cdist(next_states[part].flatten(1), pooled)
        nearest = distances.topk(count, largest=False).indices.cpu().numpy()
        found[part] = soon[pool[nearest]].mean(1) >= _NEARLY_ALL
    return found
