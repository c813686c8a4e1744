"""A network ensemble's view of a system. Tensors are (members, rows, columns)."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pgo2_lightning.dynamics.model import Prediction
from pgo2_lightning.dynamics.networks import Dense, Residual
from pgo2_lightning.dynamics.reward import Reward
from pgo2_lightning.dynamics.steps import Layout, Steps
from pgo2_lightning.dynamics.trend import Trend
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors

FORMAT = 1
POOL = 4096
_PRODUCTS = 12


class Ensemble(nn.Module):
    """Each member is a linear path plus a network. Their disagreement is the uncertainty.

    Reward and termination have networks of their own, which may read the next state.
    """

    reward_spread: Tensor
    pairs: Tensor  # picks the two factors of each product that the linear path reads
    residuals: Tensor  # held-out errors of the change, and then of the reward: the system's noise
    misfit: Tensor  # how much of each change's error is the model's fault
    nonlinear: Tensor  # the size of the network's part in each change
    unaided: Tensor  # each change's held-out error when its history is not known

    def __init__(self, layout: Layout, discrete: bool, members: int, width: int) -> None:
        super().__init__()
        self.layout, self.discrete, self.members, self.width = layout, discrete, members, width
        size, actions = layout.modelled, layout.actions
        self.linear = Dense(members, size + layout.history + actions + _PRODUCTS, size)
        self.network = Residual(members, size + layout.history, actions, size, width, discrete)
        self.reward = Reward(size, actions, members, width, discrete)
        self.trend = Trend(layout.states, actions)
        self.end = Residual(members, size, 0, 1, -(-width // 2), discrete)
        self.errors: dict[str, Any] = {}  # held out, for results.json
        self.register_buffer("reward_spread", torch.ones(()))
        self.register_buffer("misfit", torch.zeros(size))
        self.register_buffer("pairs", torch.zeros(2, size + layout.history + actions, _PRODUCTS))
        self.register_buffer("residuals", torch.zeros(POOL, size + 1))
        self.register_buffer("nonlinear", torch.zeros(size))
        self.register_buffer("unaided", torch.zeros(size))

    def predict(self, states: Tensor, actions: Tensor) -> Prediction:
        contexts, actions = self.each(self.layout.at_rest(states)), self.each(actions)
        changes = self.change(contexts, actions)
        following = self.layout.advanced(contexts, actions, changes)[..., : self.layout.states]
        transitions = self.transitions(contexts, actions, changes)
        rewards = self.reward(transitions).mean(0)
        spread = following.std(0, correction=0)
        return Prediction(following.mean(0), rewards, self.ending(transitions).mean(0), spread)

    def change(self, contexts: Tensor, actions: Tensor) -> Tensor:
        inputs = self.layout.inputs(contexts)
        linear = self.linear_part(inputs, actions)
        aided = any(self.network.scale.tolist())  # fixed once fitted, so a graph may keep it
        return linear + self.network(inputs, actions) if aided else linear

    @torch.no_grad()
    def mean_change(self, steps: Steps) -> Tensor:
        """The members' mean, for each of those rows."""
        return self.change(self.each(steps.contexts), self.each(steps.actions)).mean(0)

    def misses(self, steps: Steps) -> Tensor:
        return steps.changes - self.mean_change(steps)

    def reward_misses(self, steps: Steps) -> Tensor:
        return steps.rewards - self.reward(self.each(self.transitions_of(steps))).mean(0)

    def linear_part(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return self.linear(self.with_products(torch.cat([inputs, actions], -1)))

    def with_products(self, inputs: Tensor) -> Tensor:
        return torch.cat([inputs, (inputs @ self.pairs[0]) * (inputs @ self.pairs[1])], -1)

    def ending(self, transitions: Tensor) -> Tensor:
        """The chance of termination. It is 0 if the log has none."""
        if not self.end.scale:
            return torch.zeros_like(transitions[..., 0])
        return self.ending_logit(transitions).sigmoid()

    def ending_logit(self, transitions: Tensor) -> Tensor:
        following = transitions[..., self.layout.modelled : 2 * self.layout.modelled]
        return self.end(following, following[..., :0])[..., 0]

    def transitions(self, contexts: Tensor, actions: Tensor, changes: Tensor) -> Tensor:
        """Rows of the modelled columns, their next values and the action."""
        states = self.layout.read(contexts)
        return torch.cat([states, states + changes * self.layout.step, actions], -1)

    def transitions_of(self, steps: Steps) -> Tensor:
        """As observed; or, where the episode ended and nothing was, as predicted."""
        changes = steps.changes.clone()
        changes[steps.terminated] = self.mean_change(steps[steps.terminated])
        return self.transitions(steps.contexts, steps.actions, changes)

    def each(self, rows: Tensor) -> Tensor:
        """The same rows for every member."""
        return rows.expand(self.members, *rows.shape)

    def drop_reward(self) -> None:
        """Where a formula gives it."""
        terms = self.reward.terms
        for part in (terms.weights, terms.level, self.reward.network.scale, self.residuals[:, -1]):
            part.zero_()
        self.errors["error_reward"] = 0.0

    def save(self, path: Path) -> None:
        layout = self.layout
        content = {
            "layout": [layout.states, layout.modelled, layout.actions, layout.lags],
            "networks": [self.discrete, self.members, self.width],
            "errors": self.errors,
            "weights": self.state_dict(),
        }
        write_tensors(path, {"format": FORMAT, **content})

    @classmethod
    def load(cls, path: Path) -> "Ensemble":
        content = read_tensors(path, FORMAT)
        try:
            with torch.random.fork_rng(devices=[]):
                model = cls(Layout(*content["layout"]), *content["networks"])
            model.load_state_dict(content["weights"])
            model.errors = content["errors"]
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"{path} does not fit the networks it describes: {error}") from error
        return model.requires_grad_(False)
