"""Running a policy in a model. Tensors are (members, steps, rows, columns)."""

from typing import NamedTuple

import torch
from torch import Tensor

from pgo2_lightning.dynamics.simulator import Act, Simulator


class Rollout(NamedTuple):
    contexts: Tensor  # one more step than the others
    actions: Tensor
    rewards: Tensor
    endings: Tensor  # the chance that each step terminates
    penalties: Tensor  # for how wrong the model may be there, in the spread of the log's rewards

    def reached(self) -> Tensor:
        """The chance that each step is taken at all."""
        going = torch.cat([torch.ones_like(self.endings[:, :1]), 1 - self.endings[:, :-1]], 1)
        return going.cumprod(1)

    def total(self, each_step: Tensor) -> Tensor:
        return (self.reached() * each_step).sum(1)


def roll_out(simulator: Simulator, act: Act, starts: Tensor, noises: Tensor) -> Rollout:
    """From (members, rows) of contexts, one step for each noise. It is differentiable."""
    layout, shape = simulator.layout, starts.shape[:2]
    contexts, trace = [starts], []
    for noise in noises:
        here = contexts[-1]
        action = act(here[..., : layout.states].flatten(0, 1)).unflatten(0, shape)
        expected = simulator.change(here, action)
        change = simulator.bounded(here, expected + noise)
        contexts.append(layout.advanced(here, action, change))
        trace.append((here, action, expected, change))
    here, action, expected, change = (torch.cat(part, 1) for part in zip(*trace, strict=True))
    reward, ending = simulator.outcome(simulator.model.transitions(here, action, change))
    parts = (
        action,
        reward.clamp(*simulator.rewards),
        ending,
        simulator.penalty(here, action, expected),
    )
    return Rollout(
        torch.stack(contexts, 1), *(part.unflatten(1, (len(noises), -1)) for part in parts)
    )
