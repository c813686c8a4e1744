"""Distillation targets: what a planner has worked out, in the form that a final fit takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.solvers.greedy import greedy


class Answers(NamedTuple):
    """The action that a policy should take in each state, and its value; in the networks' units."""

    states: Tensor
    actions: Tensor
    values: Tensor

    def take(self, rows: Tensor) -> "Answers":
        return Answers(*(column[rows.to(column.device)] for column in self))

    def join(self, other: "Answers") -> "Answers":
        return Answers(*map(torch.cat, zip(self, other, strict=True)))

    @classmethod
    @torch.no_grad()
    def of(cls, policy: ConcavePolicy, states: Tensor) -> "Answers":
        """What the policy does now."""
        objective = policy.network.objective(policy.network.encode(states))
        actions = greedy(objective, policy.iterations).action
        return cls(states, actions, objective.q(actions[:, None])[:, 0, 0])


@dataclass(frozen=True)
class Targets:
    taught: Answers  # where the queries know better than the log
    held: Answers  # where the offline policy should stay as it is
    check: Answers  # logged states, with what the adapted policy should do there
    objection: str | None = None  # why they should not be trusted, if so
    metrics: dict[str, float] = field(default_factory=dict)
