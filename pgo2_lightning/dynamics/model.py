"""What every model of a system offers. The table and the ensemble stand behind it."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Prediction(NamedTuple):
    states: Tensor  # expected next, standardised
    rewards: Tensor  # in the user's units
    endings: Tensor  # the chance of termination
    spread: Tensor  # of each next state, from what the model does not know


class Dynamics(Protocol):
    @property
    def errors(self) -> dict[str, Any]:
        """On held-out rows, at one step and at many, in standard deviations of the state."""

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        """One step from each row, in the networks' units, with no history known."""
