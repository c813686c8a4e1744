"""What the linear and the tabular methods share: every update reads every row."""

import torch
from torch import Tensor, nn

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import Unsuited, UserError
from pgo2_lightning.networks.encoders import is_image
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.linear import LinearPolicy
from pgo2_lightning.seeding import Noise


class Shallow(Baseline):
    """Values are in the user's units. Every rank does the same work, and ignores its minibatch."""

    policy: LinearPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if is_image(setup.units.state_shape):
            raise Unsuited(
                f"algo={self.algo.name} does not suit images: it learns no features of its own, "
                "and pixels seldom recur."
            )
        self.spare = nn.Parameter(torch.zeros(()))  # DDP refuses a module with no parameter
        self.table = tabulate(setup.log, setup.units.space)
        rewards, horizon = setup.log.rewards, 1 / (1 - self.algo.gamma)
        # No return lies outside these, if the log shows the worst and the best reward.
        self.floor = min(float(rewards.min()), 0.0) * horizon
        self.ceiling = max(float(rewards.max()), 0.0) * horizon

    def begin(self, centres: Tensor, width: float) -> None:
        self.policy = policy = LinearPolicy(self.units, self.given.model, width)
        policy.centres = centres
        policy.weights = policy.weights.new_full((len(centres), self.units.action_size), self.floor)

    def table_states(self) -> Tensor:
        assert self.table is not None
        return self.units.state(self.units.mean.new_tensor(self.table.states))

    def take(self, asked: Batch) -> None:
        """From now on, passes read these queries too."""
        raise NotImplementedError

    def sweep(self) -> Tensor:
        """One pass. Returns the largest change of a value."""
        raise NotImplementedError

    def attach(self, spec: Spec) -> None:
        if spec.digest != self.given.spec.digest:
            raise UserError(f"algo={self.algo.name} is built from its log. Build it from this one.")

    def use_graphs(self, cuda_graphs: bool) -> None:
        """A pass branches on its data, and is not worth recording."""

    def precision(self) -> torch.autocast:
        return self.full_precision()

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        return {"loss/change": self.sweep()}

    def learn_online(self, asked: Batch, noise: Noise) -> Metrics:
        if not self.policy.width:
            self.policy.add_states(asked.states[-1:], self.floor)
            self.policy.add_states(asked.next_states[-1:][~asked.terminated[-1:]], self.floor)
        self.take(asked)
        return {"loss/change": [self.sweep() for _ in self.online_steps(asked)][-1]}
