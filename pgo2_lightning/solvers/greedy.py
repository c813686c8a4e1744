"""max over a of Q(s, a): the backup of equation 1, and the first half of equation 3."""

from typing import Protocol

import torch
from torch import Tensor

from pgo2_lightning.solvers.box import (
    Solution,
    TwiceDifferentiable,
    projected_gradient,
    projected_newton,
)


class Objective(TwiceDifferentiable, Protocol):
    """A concave function of (states, candidates, action size) actions."""

    @property
    def discrete(self) -> bool: ...

    @property
    def prior(self) -> Tensor: ...

    def __call__(self, actions: Tensor) -> Tensor: ...


def greedy(
    objective: Objective, iterations: int, method: str = "gradient", tolerance: float | None = None
) -> Solution:
    """The best action for each state: enumerated and one-hot, or solved from the prior's."""
    start = objective.prior
    if objective.discrete:
        actions = torch.eye(start.shape[-1], dtype=start.dtype, device=start.device)
        value, best = objective(actions[None]).max(-1)
        return Solution(actions[best], value, torch.zeros_like(value))
    if method == "newton":
        solution = projected_newton(objective, start, iterations, tolerance=tolerance)
    else:
        ascend = objective.value_and_gradient
        solution = projected_gradient(ascend, start, iterations, tolerance=tolerance)
    return Solution(*(part[:, 0] for part in solution))
