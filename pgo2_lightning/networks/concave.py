"""Functions of the action alone: a PICNN whose state path has already been computed.

A solver calls these many times for one state, so they hold plain tensors and write their own
derivatives. Actions are (states, candidates, action size); a batch of one state broadcasts.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, softplus


class Layer(NamedTuple):
    """W⁺[z ⊙ hidden_gate] + W[a ⊙ action_gate] + bias. The first layer has no z."""

    action_weight: Tensor
    action_gate: Tensor
    bias: Tensor
    hidden_weight: Tensor | None  # ≥ 0
    hidden_gate: Tensor | None  # ≥ 0


@dataclass(frozen=True)
class ConcaveMap:
    """a ↦ f(a), every output of which is concave: minus a stack of convex layers."""

    layers: tuple[Layer, ...]
    centre: Tensor | None = None  # the layers read a − centre

    def __call__(self, actions: Tensor) -> Tensor:
        return -self.trace(actions)[-1]

    def trace(self, actions: Tensor) -> list[Tensor]:
        """Each layer's pre-activation. f(a) is minus the last."""
        if self.centre is not None:
            actions = actions - self.centre
        trace: list[Tensor] = []
        for layer in self.layers:
            total = linear(actions * layer.action_gate, layer.action_weight) + layer.bias
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                total += linear(softplus(trace[-1]) * layer.hidden_gate, layer.hidden_weight)
            trace.append(total)
        return trace

    def pullback(self, trace: list[Tensor], weights: Tensor) -> Tensor:
        """The gradient in a of Σₖ weightsₖ · fₖ(a)."""
        upstream = -weights
        parts = []
        for depth in reversed(range(len(self.layers))):
            layer = self.layers[depth]
            parts.append(upstream @ layer.action_weight * layer.action_gate)
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                upstream = upstream @ layer.hidden_weight * layer.hidden_gate
                upstream = upstream * trace[depth - 1].sigmoid()
        return sum(parts[1:], parts[0])

    def hessian(self, trace: list[Tensor], weights: Tensor) -> Tensor:
        """The Hessian in a of Σₖ weightsₖ · fₖ(a). Only the activations bend."""
        slopes = [total.sigmoid() for total in trace[:-1]]
        jacobians: list[Tensor] = []  # of each pre-activation, as (..., action size, units)
        for depth, layer in enumerate(self.layers[:-1]):
            jacobian = layer.action_gate[..., None] * layer.action_weight.T
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                passed = (slopes[depth - 1] * layer.hidden_gate)[..., None, :]
                jacobian = jacobian + linear(jacobians[-1] * passed, layer.hidden_weight)
            jacobians.append(jacobian)
        upstream = -weights
        parts = []
        for layer, slope, jacobian in zip(
            self.layers[:0:-1], slopes[::-1], jacobians[::-1], strict=True
        ):
            assert layer.hidden_weight is not None and layer.hidden_gate is not None
            upstream = upstream @ layer.hidden_weight * layer.hidden_gate * slope
            parts.append(jacobian * (upstream * (1 - slope))[..., None, :] @ jacobian.mT)
        return sum(parts[1:], parts[0])

    def mixed(self, weights: Tensor) -> "ConcaveMap":
        """The one-output map Σₖ weightsₖ · fₖ, concave for weights ≥ 0."""
        last = self.layers[-1]
        assert last.hidden_weight is not None
        folded = last._replace(
            action_weight=weights[None] @ last.action_weight,
            hidden_weight=weights[None] @ last.hidden_weight,
            bias=last.bias @ weights[:, None],
        )
        return replace(self, layers=(*self.layers[:-1], folded))

    def raised(self, amounts: Tensor) -> "ConcaveMap":
        """Plus one amount for each state."""
        last = self.layers[-1]
        last = last._replace(bias=last.bias - amounts[:, None, None])
        return replace(self, layers=(*self.layers[:-1], last))


@dataclass(frozen=True)
class ConcaveSum:
    """The shared part plus an own part: Φ(s, ·), or Q(s, ·) with one output."""

    parts: tuple[ConcaveMap, ...]

    def __call__(self, actions: Tensor) -> Tensor:
        outputs = [part(actions) for part in self.parts]
        return sum(outputs[1:], outputs[0])

    def linearise(self, actions: Tensor) -> "Linearisation":
        traces = [part.trace(actions) for part in self.parts]
        outputs = -sum((trace[-1] for trace in traces[1:]), traces[0][-1])
        return Linearisation(outputs, self.parts, traces)


class Linearisation(NamedTuple):
    """A `ConcaveSum`'s outputs at some actions, and its derivatives there."""

    outputs: Tensor
    parts: tuple[ConcaveMap, ...]
    traces: list[list[Tensor]]

    def pullback(self, weights: Tensor) -> Tensor:
        terms = [p.pullback(t, weights) for p, t in zip(self.parts, self.traces, strict=True)]
        return sum(terms[1:], terms[0])

    def hessian(self, weights: Tensor) -> Tensor:
        terms = [p.hessian(t, weights) for p, t in zip(self.parts, self.traces, strict=True)]
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class ActionObjective:
    """What a policy maximises: Q(s, a), pulled toward the prior's action.

    On a box that is Q − λ‖a − μ(s)‖². Over one-hot actions it is Q + λ·a·log μ(s).
    """

    q: ConcaveSum
    prior: Tensor  # μ(s) or log μ(s), as (states, 1, action size)
    pull: Tensor  # λ
    discrete: bool

    def __call__(self, actions: Tensor) -> Tensor:
        return self.q(actions)[..., 0] + self.bonus(actions)

    def bonus(self, actions: Tensor) -> Tensor:
        if self.discrete:
            return self.pull * (actions * self.prior).sum(-1)
        return -self.pull * (actions - self.prior).square().sum(-1)

    def value_and_gradient(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        local = self.q.linearise(actions)
        gradient = local.pullback(torch.ones_like(self.pull)[None])
        value = local.outputs[..., 0] + self.bonus(actions)
        return value, gradient - 2 * self.pull * (actions - self.prior)

    def hessian(self, actions: Tensor) -> Tensor:
        identity = torch.eye(actions.shape[-1], dtype=actions.dtype, device=actions.device)
        curvature = self.q.linearise(actions).hessian(torch.ones_like(self.pull)[None])
        return curvature - 2 * self.pull * identity
