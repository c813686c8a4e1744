"""Fitted Q evaluation: what a policy is worth, from a log alone.

Q is fitted by local averaging, for which the iteration is a contraction (Gordon 1995); with
networks or random features it can run off at γ near 1. Averaging blurs the state a little at
every step, and a quadratic fit takes out as much of that bias as it can explain.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.blur import blur_correction
from pgo2_lightning.evaluation.chain import Chain
from pgo2_lightning.evaluation.intervals import Estimate, blocked_half_width
from pgo2_lightning.evaluation.neighbours import nearest
from pgo2_lightning.evaluation.rollouts import Act
from pgo2_lightning.seeding import stream

_MOST_ROWS = 100_000
_MOST_STARTS = 20_000
_MOST_DIRECTIONS = 32  # of the state; wider ones keep their principal components
# In standard deviations of the state: one of a continuous action, and a discrete action's axis.
# One step's action moves the value less than the state does.
_BOX_SCALE = 0.3
_DISCRETE_SCALE = 10.0


@dataclass(frozen=True)
class FittedValue:
    estimate: Estimate
    outside_support: float  # the discounted chance that an episode tries a pair far from the log


class FittedQ:
    """Values are discounted returns from the log's episode starts, with no time limit."""

    def __init__(self, log: Transitions, space: ActionSpace, gamma: float, seed: int = 0) -> None:
        self.log, self.space, self.gamma, self.seed = log, space, gamma, seed
        self.rows = _at_most(np.arange(len(log)), _MOST_ROWS, stream(seed, "rows"))
        self.starts = _at_most(episode_starts(log), _MOST_STARTS, stream(seed, "starts"))
        observations = log.observations[self.rows].reshape(len(self.rows), -1)
        self._mean = observations.mean(0, dtype=np.float64)
        spread = observations.std(0, dtype=np.float64)
        self._spread = np.where(spread <= 1e-7 * np.abs(self._mean), np.inf, spread)
        self._directions = None
        if observations.shape[1] > _MOST_DIRECTIONS:
            sample = self._states(observations[:: len(observations) // 2000 + 1])
            self._directions = torch.linalg.svd(sample, full_matrices=False).Vh[:_MOST_DIRECTIONS].T

    def of_policy(self, act: Act) -> FittedValue:
        """`act` takes a batch of observations to their actions, both in the user's units."""
        log = self.log
        discrete = isinstance(self.space, DiscreteActions)
        following = log.actions[self.rows].astype(np.int64 if discrete else np.float32)
        going_on = ~log.terminated[self.rows]
        if going_on.any():
            chosen = np.asarray(act(log.next_observations[self.rows[going_on]]))
            following[going_on] = chosen.reshape(-1, *following.shape[1:])
        return self._evaluate(following, np.asarray(act(log.observations[self.starts])))

    def of_log(self) -> FittedValue:
        """The same estimate for whatever wrote the log, from the actions that it took next."""
        log, generator = self.log, stream(self.seed, "behaviour")
        following = log.actions[np.minimum(self.rows + 1, len(log) - 1)]
        cut = (log.truncated[self.rows] | (self.rows == len(log) - 1)) & ~log.terminated[self.rows]
        if cut.any():
            states = self._states(log.observations[self.rows])
            ends = self._states(log.next_observations[self.rows[cut]])
            near = nearest(states, ends, 8, generator)
            drawn = torch.randint(near.shape[1], (len(near), 1), generator=generator)
            # Where states recur, the nearest few are always the same few.
            kinds = states.unique(dim=0, return_inverse=True)[1]
            counts, kind = kinds.bincount(), kinds[near.gather(1, drawn)[:, 0]]
            among = (torch.rand(len(kind), generator=generator) * counts[kind]).long()
            twins = kinds.argsort(stable=True)[(counts.cumsum(0) - counts)[kind] + among]
            following[cut] = log.actions[self.rows[twins.numpy()]]
        return self._evaluate(following, log.actions[self.starts])

    def _evaluate(self, following: np.ndarray, first: np.ndarray) -> FittedValue:
        log, rows, generator = self.log, self.rows, stream(self.seed, "chain")
        logged = self._points(log.observations[rows], log.actions[rows])
        chain = Chain(
            logged,
            self._points(log.next_observations[rows], following),
            self._points(log.observations[self.starts], first),
            torch.from_numpy(self.gamma * ~log.terminated[rows]).double(),
            self.space.count if isinstance(self.space, DiscreteActions) else len(self.space.low),
            generator,
        )
        rewards = torch.from_numpy(log.rewards[rows]).double()
        visits = chain.visits()
        # Only the interval and the correction read these, so a rough answer will do.
        values = chain.action_values(rewards, math.ceil(2.5 / (1 - self.gamma)))
        correction = blur_correction(chain, rewards, visits, values)
        value = float(visits @ rewards) + correction.shift
        half = self._sampling_error(chain, visits, values) + correction.doubt
        estimate = Estimate(value, value - half, value + half, self.gamma)
        return FittedValue(estimate, chain.chance_of_leaving(visits))

    def _sampling_error(self, chain: Chain, visits: Tensor, values: Tensor) -> float:
        """The estimate's first-order change with each stretch of the log, as a half-width."""
        blended = chain.blend(values)
        of_rows = visits * values - chain.spread(chain.query_weights(visits) * blended)
        firsts = blended[chain.rows :]
        of_starts = (firsts - firsts.mean()) / len(firsts)
        places = np.concatenate([self.rows, self.starts])
        return blocked_half_width(torch.cat([of_rows, of_starts]).numpy(), places, len(self.log))

    def _states(self, observations: np.ndarray) -> Tensor:
        standard = (observations.reshape(len(observations), -1) - self._mean) / self._spread
        states = torch.from_numpy(standard).nan_to_num(0.0).clamp(-1e3, 1e3).float()
        return states if self._directions is None else states @ self._directions

    def _points(self, observations: np.ndarray, actions: np.ndarray) -> Tensor:
        space, actions = self.space, actions.reshape(len(actions), -1)
        if isinstance(space, DiscreteActions):
            placed = _DISCRETE_SCALE * (actions - space.start == np.arange(space.count))
        else:
            logged = self.log.actions[self.rows].reshape(len(self.rows), -1).astype(np.float64)
            least = 0.02 * np.subtract(space.high, space.low).clip(min=1e-30)
            spread = np.maximum(logged.std(0), least)
            placed = _BOX_SCALE * (actions.astype(np.float32) - logged.mean(0)) / spread
        return torch.cat([self._states(observations), torch.from_numpy(placed).float()], 1)


def _at_most(rows: np.ndarray, count: int, generator: torch.Generator) -> np.ndarray:
    if len(rows) <= count:
        return rows
    return np.sort(rows[torch.randperm(len(rows), generator=generator)[:count].numpy()])
