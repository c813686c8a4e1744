"""The map between a user's units and the networks'."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions, space_of
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.value import bellman_target
from pgo2_lightning.networks.encoders import is_image

# In standard deviations. Far beyond any log, and near enough that no network overflows.
_FARTHEST_STATE = 1e3
# The spread of the log's returns, in the critic's units.
_VALUE_SPREAD = 2.0
_SAMPLED_IMAGES = 500
_SAMPLED_ROWS = 20_000
# In widths of a column's middle 96%. A normal column's fence is 14 deviations out.
_FENCE = 3


@dataclass(frozen=True)
class ValueScale:
    """The critic learns (Q − offset) / scale, which leaves the best policy unchanged."""

    gamma: float
    offset: float
    scale: float
    reward_spread: float  # the metric's unit of reward

    @classmethod
    def fit(cls, log: Transitions, gamma: float) -> "ValueScale":
        returns = discounted_returns(log, gamma)
        spread = float(log.rewards.std(dtype=np.float64))
        if log.terminated.any() and not log.terminated.all():
            # The absorbing state's zero reward is part of what the metric must tell apart.
            spread = float(np.sqrt(np.mean(np.square(log.rewards, dtype=np.float64))))
        offset = float(returns.mean())
        scale = max(float(returns.std()), 1e-6 * abs(offset)) or 1.0
        return cls(gamma, offset, scale / _VALUE_SPREAD, spread or 1.0)

    def backup(self, rewards: Tensor, next_values: Tensor, terminated: Tensor) -> Tensor:
        """Equation 1's target in the critic's units, from rewards in the user's."""
        centred = (rewards - (1 - self.gamma) * self.offset) / self.scale
        ended = -self.offset / self.scale
        return bellman_target(centred, next_values, terminated, self.gamma, ended)

    def value(self, user_values: Tensor) -> Tensor:
        return (user_values - self.offset) / self.scale

    def user_value(self, values: Tensor) -> Tensor:
        return values * self.scale + self.offset


def discounted_returns(log: Transitions, gamma: float) -> np.ndarray:
    """Each row's observed return. A cut-off episode goes on at the log's mean reward."""
    cut = log.truncated & ~log.terminated
    cut[-1] = not log.terminated[-1]
    returns = log.rewards + cut * (gamma / (1 - gamma) * log.rewards.mean(dtype=np.float64))
    carried = gamma * ~(cut | log.terminated)
    span = 1
    while span < len(log) and carried.max() > 1e-12:
        returns[:-span] += carried[:-span] * returns[span:]
        carried[:-span] = carried[:-span] * carried[span:]
        span *= 2
    return returns


class Units(nn.Module):
    """Standardises states, and maps actions to [−1, 1] or one-hot and back."""

    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor
    encoder: nn.Module | None  # a policy's own, while it is held still

    def __init__(self, state_shape: tuple[int, ...], space: ActionSpace, value: ValueScale) -> None:
        super().__init__()
        self.state_shape = state_shape
        self.space = space
        self.value = value
        self.discrete = isinstance(space, DiscreteActions)
        self.action_size = space.count if isinstance(space, DiscreteActions) else len(space.low)
        self.constant_columns: list[int] = []  # which the log never varied
        self.encoder = None
        self.register_buffer("mean", torch.zeros(state_shape))
        self.register_buffer("spread", torch.ones(state_shape))
        if isinstance(space, BoxActions):
            self.register_buffer("low", rounded_inward(space.low, toward=space.high))
            self.register_buffer("high", rounded_inward(space.high, toward=space.low))

    @classmethod
    def fit(cls, log: Transitions, space: ActionSpace, gamma: float) -> "Units":
        units = cls(log.observations.shape[1:], space, ValueScale.fit(log, gamma))
        if is_image(units.state_shape):
            # The mean frame takes the background away. One spread keeps pixels comparable.
            images = torch.tensor(log.observations[:: len(log) // _SAMPLED_IMAGES + 1]).float()
            units.mean.copy_(images.mean(0))
            units.spread.fill_(float((images - units.mean).abs().max()) / 4 or 1.0)
            return units
        mean, spread = _moments(log.observations)
        constant = spread <= 1e-7 * np.abs(mean)
        units.constant_columns = np.flatnonzero(constant).tolist()
        units.mean.copy_(torch.from_numpy(mean))
        units.spread.copy_(torch.from_numpy(np.where(constant, np.abs(mean).clip(min=1), spread)))
        return units

    def state(self, observations: Tensor) -> Tensor:
        states = (observations - self.mean).div_(self.spread)
        if observations.is_floating_point():
            states = states.nan_to_num_(0.0).clamp_(-_FARTHEST_STATE, _FARTHEST_STATE)
        if self.encoder is None:
            return states
        with torch.no_grad():
            return self.encoder(states)

    def varied(self, states: Tensor) -> Tensor:
        """With each constant column at its logged value: no weight on one has been trained."""
        if not self.constant_columns or self.encoder is not None:
            return states
        constant = set(self.constant_columns)
        return states * states.new_tensor([i not in constant for i in range(len(self.mean))])

    def action(self, user_actions: Tensor) -> Tensor:
        if isinstance(self.space, DiscreteActions):
            return nn.functional.one_hot(user_actions - self.space.start, self.space.count).float()
        width = (self.high - self.low).clamp(min=1e-30)
        return 2 * (user_actions - self.low) / width - 1

    def state_of(self, observation: ArrayLike) -> Tensor:
        """One observation, as a batch of one state."""
        array = np.asarray(observation, dtype=np.float32).reshape(1, *self.state_shape)
        return self.state(self.mean.new_tensor(array))

    def action_of(self, user_actions: Any) -> Tensor:
        kind = torch.int64 if self.discrete else torch.float32
        return self.action(self.mean.new_tensor(np.asarray(user_actions), dtype=kind))

    def action_range(self) -> np.ndarray:
        return (self.high - self.low).cpu().numpy()

    def user_action(self, actions: Tensor) -> Tensor:
        if isinstance(self.space, DiscreteActions):
            return actions.argmax(-1) + self.space.start
        scaled = self.low + (actions + 1) / 2 * (self.high - self.low)
        return torch.minimum(torch.maximum(scaled, self.low), self.high)

    def describe(self) -> dict[str, Any]:
        """Plain values from which `rebuild` makes the same module, less its buffers."""
        return {
            "state_shape": list(self.state_shape),
            "space": asdict(self.space),
            "value": asdict(self.value),
            "constant_columns": self.constant_columns,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "Units":
        units = cls(
            tuple(description["state_shape"]),
            space_of(description["space"]),
            ValueScale(**description["value"]),
        )
        units.constant_columns = list(description.get("constant_columns", ()))
        return units


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, winsorised so that a few wild values do not set them."""
    sample = values[:: len(values) // _SAMPLED_ROWS + 1].astype(np.float64)
    low, high = np.quantile(sample, [0.02, 0.98], axis=0)
    # In a column that mostly rests, the rare values are all that there is to learn from.
    margin = np.where(high > low, _FENCE * (high - low), np.inf)
    low, high = low - margin, high + margin
    mean, spread = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    for column in map(tuple, np.argwhere((values.min(0) < low) | (values.max(0) > high))):
        fenced = values[:, *column].astype(np.float64).clip(low[column], high[column])
        # A tail that barely moves the deviation is left as it is.
        if spread[column] > 2 * fenced.std():
            mean[column], spread[column] = fenced.mean(), fenced.std()
    return mean, spread


def rounded_inward(bounds: ArrayLike, toward: ArrayLike) -> Tensor:
    """float32's nearest value to 0.1 lies above it, and an action must not pass its bound."""
    exact, other = np.array(bounds), np.array(toward)
    rounded = exact.astype(np.float32)
    outside = (rounded - exact) * (other - exact) < 0
    return torch.from_numpy(np.where(outside, np.nextafter(rounded, np.float32(other)), rounded))
