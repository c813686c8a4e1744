"""What the baselines that learn a Q share: its networks, their targets and their errors."""

from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.networks.ensemble import Network


class WithCritic(Baseline):
    """On a box `critic` takes the action. Over discrete actions it has an output for each."""

    critic: Network

    def new_critic(self, agents: int = 1) -> Network:
        members, units = agents * self.algo.critics, self.units
        if units.discrete:
            return self.network(units.action_size, members)
        return self.network(1, members, takes_action=True)

    def logged_q(self, critic: Network, states: Tensor, actions: Tensor) -> Tensor:
        """(members, B)"""
        if self.units.discrete:
            return (critic(states) * actions).sum(-1)
        return critic(states, actions)[..., 0]

    def td_error(self, q: Tensor, targets: Tensor) -> Tensor:
        """Summed over the members: squared on a box, and Huber's otherwise, as the authors have."""
        error = huber_loss if self.units.discrete else mse_loss
        return len(q) * error(q, targets.expand_as(q))

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.logged_q(self.critic, states, actions).mean(0) / self.reward_scale


def soft_minimum(q: Tensor, pessimism: float) -> Tensor:
    """BCQ's and BEAR's blend of the lowest member and the highest."""
    return pessimism * q.amin(0) + (1 - pessimism) * q.amax(0)


def at(q: Tensor, actions: Tensor) -> Tensor:
    """Each member's value, from (…, B, A), of the actions numbered in (…, B)."""
    return q.gather(-1, actions.expand(q.shape[:-1])[..., None])[..., 0]
