"""Behaviour cloning, and DAgger, which goes on cloning an expert's answers."""

from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise


class BC(Baseline):
    policy: ActorPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy = ActorPolicy(setup.units, setup.model)
        self.optimizer = self.adam(self.policy.parameters())

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        outputs = self.policy.network(batch.states)[0]
        if self.units.discrete:
            loss = cross_entropy(outputs, batch.actions)
        else:
            loss = mse_loss(outputs.tanh(), batch.actions)
        return {"loss/imitation": self.descend(self.optimizer, loss)}


class DAgger(BC):
    """The learner acts, and each query's row holds what the expert would have done instead."""

    def explore(self, states: Tensor, noise: Noise) -> Tensor:
        return self.policy.choose(states)
