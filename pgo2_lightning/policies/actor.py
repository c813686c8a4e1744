"""A policy that is one pass through a network."""

from torch import Tensor
from torch.nn.functional import one_hot

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units


class ActorPolicy(Policy):
    """Averages its members' outputs. On a box it takes their tanh, and otherwise the largest.

    So discrete outputs may be logits or values. With `spread`, a second set of outputs follows
    the first, for training alone: the log standard deviations of a Gaussian, say.
    """

    def __init__(
        self, units: Units, model: ModelConfig, members: int = 1, spread: bool = False
    ) -> None:
        super().__init__(units, model, members=members, spread=spread)
        self.network = Network(units.state_shape, model, units.action_size * (1 + spread), members)

    def scores(self, states: Tensor) -> Tensor:
        return self.network(states)[..., : self.units.action_size].mean(0)

    def choose(self, states: Tensor) -> Tensor:
        outputs, size = self.scores(states), self.units.action_size
        return one_hot(outputs.argmax(-1), size).float() if self.units.discrete else outputs.tanh()
