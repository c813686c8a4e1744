"""LSMC, LSTD and LSTD(λ): the fixed point of a linear value, solved from the log in one pass.

LSTD is λ = 0, and LSMC is λ = 1. An episode that was cut short is finished by the value itself.

On a box a trace ends nearly everywhere, so all three give LSTD's answer. The interval covers none
of the features' bias.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.features import Features
from pgo2_lightning.evaluation.fitted_q import FittedValue
from pgo2_lightning.evaluation.intervals import Estimate, blocked_half_width
from pgo2_lightning.evaluation.rollouts import Act

_RIDGE = 1e-6
_CHUNK = 2048


class Steps(NamedTuple):
    """Consecutive rows, as the terms of A = Σ z (x − γx′)ᵀ and b = Σ z r."""

    here: Tensor  # x
    after: Tensor  # γx′, and 0 after a terminal state
    traces: Tensor  # z
    rewards: Tensor


def solve_directly(stream: Iterator[Steps], size: int) -> tuple[Tensor, Tensor]:
    """A⁻¹ and b, in time cubic in the number of features."""
    matrix, vector = _RIDGE * torch.eye(size).double(), torch.zeros(size).double()
    for steps in stream:
        matrix.addmm_(steps.traces.T, steps.here - steps.after)
        vector += steps.rewards @ steps.traces
    return matrix.inverse(), vector


def solve_incrementally(stream: Iterator[Steps], size: int) -> tuple[Tensor, Tensor]:
    """The same by Sherman and Morrison's formula, in quadratic time for each row."""
    inverse, vector = torch.eye(size).double() / _RIDGE, torch.zeros(size).double()
    for steps in stream:
        for trace, difference in zip(steps.traces, steps.here - steps.after, strict=True):
            column, row = inverse @ trace, difference @ inverse
            inverse.addr_(column / -(1 + row @ trace), row)
        vector += steps.rewards @ steps.traces
    return inverse, vector


class LeastSquares:
    """Values are discounted returns from the log's episode starts, with no time limit."""

    def __init__(
        self,
        log: Transitions,
        space: ActionSpace,
        gamma: float,
        seed: int,
        decay: float,
        incremental: bool = False,
    ) -> None:
        self.log, self.gamma, self.decay = log, gamma, decay
        self.solve = solve_incrementally if incremental else solve_directly
        self.features, self.starts = Features(log, space, seed), episode_starts(log)
        self.goes_on = ~(log.terminated | log.truncated)[:-1]

    def of_log(self) -> FittedValue:
        """The state value of whatever wrote the log."""
        log, features = self.log, self.features.of_states
        return self._evaluate(
            lambda rows: (features(log.observations[rows]), features(log.next_observations[rows])),
            lambda rows: features(log.observations[rows]),
            self.goes_on,
        )

    def of_policy(self, act: Act) -> FittedValue:
        """The action value of a policy. A trace ends where the log does what it would not."""
        log, features = self.log, self.features.of_pairs
        following = np.asarray(act(log.next_observations)).reshape(log.actions.shape)
        agrees = (following[:-1] == log.actions[1:]).reshape(len(log) - 1, -1).all(1)
        return self._evaluate(
            lambda rows: (
                features(log.observations[rows], log.actions[rows]),
                features(log.next_observations[rows], following[rows]),
            ),
            lambda rows: features(log.observations[rows], np.asarray(act(log.observations[rows]))),
            self.goes_on & agrees,
        )

    def _evaluate(
        self,
        of_steps: Callable[[slice], tuple[Tensor, Tensor]],
        of_starts: Callable[[np.ndarray], Tensor],
        linked: np.ndarray,
    ) -> FittedValue:
        chunks = np.array_split(self.starts, len(self.starts) // _CHUNK + 1)
        start = torch.stack([of_starts(rows).sum(0) for rows in chunks]).sum(0) / len(self.starts)
        inverse, vector = self.solve(self._stream(of_steps, linked), len(start))
        weights, sensitivity = inverse @ vector, start @ inverse

        # Each row's first-order part in the estimate's error, and each start's.
        of_rows, reached = [], torch.zeros(len(start)).double()
        for steps in self._stream(of_steps, linked):
            errors = steps.rewards + (steps.after - steps.here) @ weights
            of_rows.append(steps.traces @ sensitivity * errors)
            reached += steps.here.abs().sum(0)
        value = float(start @ weights)
        firsts = torch.cat([of_starts(rows) @ weights for rows in chunks])
        parts = torch.cat([*of_rows, (firsts - value) / len(firsts)]).numpy()
        places = np.append(np.arange(len(self.log)), self.starts)
        half = blocked_half_width(parts, places, len(self.log))
        # What flows into a feature that no row has is held by the ridge alone.
        lost = float((_RIDGE * sensitivity[reached == 0]).sum().clamp(0, 1))
        return FittedValue(Estimate(value, value - half, value + half, self.gamma), lost)

    def _stream(
        self, of_steps: Callable[[slice], tuple[Tensor, Tensor]], linked: np.ndarray
    ) -> Iterator[Steps]:
        """`linked[t]` says whether row t + 1 carries on row t's trace."""
        log, carried = self.log, self.gamma * self.decay * np.append(False, linked)
        trace = np.zeros(1)
        for first in tqdm(range(0, len(log), _CHUNK), "Least squares", leave=False, disable=None):
            rows = slice(first, first + _CHUNK)
            here, after = of_steps(rows)
            traces = here.numpy().copy()
            for row in np.flatnonzero(carried[rows]):
                traces[row] += carried[first + row] * (traces[row - 1] if row else trace)
            trace = traces[-1]
            after = after * torch.from_numpy(self.gamma * ~log.terminated[rows, None])
            yield Steps(
                here, after, torch.from_numpy(traces), torch.tensor(log.rewards[rows]).double()
            )
