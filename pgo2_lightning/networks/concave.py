"""Functions of the action alone: a PICNN whose state path has already been computed.

A solver calls these many times for one state, so they hold plain tensors and write their own
derivatives. Actions are (states, candidates, action size); a batch of one state broadcasts.
Inside a map the axes are (candidates, units, states): a CPU works fastest along a long last axis.
"""

from collections.abc import Callable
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
        return -outside(self.trace(inside(actions))[-1])

    def trace(self, actions: Tensor) -> list[Tensor]:
        """Each layer's pre-activation. f(a) is minus the last."""
        if self.centre is not None:
            actions = actions - inside(self.centre)
        trace: list[Tensor] = []
        for layer in self.layers:
            total = _plus_product(layer.bias, layer.action_weight, actions * layer.action_gate)
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                passed = softplus(trace[-1]) * layer.hidden_gate
                total = _plus_product(total, layer.hidden_weight, passed)
            trace.append(total)
        return trace

    def pullback(self, trace: list[Tensor], upstream: Tensor) -> Tensor:
        """The gradient in a of Σₖ upstreamₖ · the last layer's kth pre-activation."""
        parts = []
        for depth in reversed(range(len(self.layers))):
            layer = self.layers[depth]
            parts.append(_product(layer.action_weight.T, upstream) * layer.action_gate)
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                upstream = _product(layer.hidden_weight.T, upstream) * layer.hidden_gate
                upstream = upstream * trace[depth - 1].sigmoid()
        return sum(parts[1:], parts[0])

    def hessian(self, trace: list[Tensor], upstream: Tensor) -> Tensor:
        """Its Hessian, as (states, candidates, size, size). Only the activations bend."""
        slopes = [total.sigmoid() for total in trace[:-1]]
        jacobians: list[Tensor] = []  # of each pre-activation, as (..., action size, units)
        for depth, layer in enumerate(self.layers[:-1]):
            jacobian = outside(layer.action_gate)[..., None] * layer.action_weight.T
            if layer.hidden_weight is not None and layer.hidden_gate is not None:
                passed = outside(slopes[depth - 1] * layer.hidden_gate)[..., None, :]
                jacobian = jacobian + linear(jacobians[-1] * passed, layer.hidden_weight)
            jacobians.append(jacobian)
        parts = []
        for layer, slope, jacobian in zip(
            self.layers[:0:-1], slopes[::-1], jacobians[::-1], strict=True
        ):
            assert layer.hidden_weight is not None and layer.hidden_gate is not None
            upstream = _product(layer.hidden_weight.T, upstream) * layer.hidden_gate * slope
            parts.append(jacobian * outside(upstream * (1 - slope))[..., None, :] @ jacobian.mT)
        return sum(parts[1:], parts[0])

    def mixed(self, weights: Tensor) -> "ConcaveMap":
        """The one-output map Σₖ weightsₖ · fₖ, concave for weights ≥ 0."""
        last = self.layers[-1]
        assert last.hidden_weight is not None
        folded = last._replace(
            action_weight=weights[None] @ last.action_weight,
            hidden_weight=weights[None] @ last.hidden_weight,
            bias=_product(weights[None], last.bias),
        )
        return replace(self, layers=(*self.layers[:-1], folded))

    def raised(self, amounts: Tensor) -> "ConcaveMap":
        """Plus one amount for each state."""
        last = self.layers[-1]
        last = last._replace(bias=last.bias - amounts)
        return replace(self, layers=(*self.layers[:-1], last))


@dataclass(frozen=True)
class ConcaveSum:
    """The shared part plus an own part: Φ(s, ·), or Q(s, ·) with one output."""

    parts: tuple[ConcaveMap, ...]

    def __call__(self, actions: Tensor) -> Tensor:
        return self.linearise(actions).outputs

    def linearise(self, actions: Tensor) -> "Linearisation":
        actions = inside(actions).contiguous()
        traces = [part.trace(actions) for part in self.parts]
        outputs = -sum((trace[-1] for trace in traces[1:]), traces[0][-1])
        return Linearisation(outside(outputs), self.parts, traces)


class Linearisation(NamedTuple):
    """A `ConcaveSum`'s outputs at some actions, and its derivatives there."""

    outputs: Tensor
    parts: tuple[ConcaveMap, ...]
    traces: list[list[Tensor]]

    def pullback(self, weights: Tensor) -> Tensor:
        """The gradient in a of Σₖ weightsₖ · outputsₖ."""
        return outside(self._summed(ConcaveMap.pullback, weights))

    def hessian(self, weights: Tensor) -> Tensor:
        return self._summed(ConcaveMap.hessian, weights)

    def _summed(self, derivative: Callable[..., Tensor], weights: Tensor) -> Tensor:
        upstream = -inside(weights)
        terms = [derivative(p, t, upstream) for p, t in zip(self.parts, self.traces, strict=True)]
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
        gradient = local.pullback(self.pull.new_ones(1, 1, 1))
        value = local.outputs[..., 0] + self.bonus(actions)
        return value, gradient - 2 * self.pull * (actions - self.prior)

    def hessian(self, actions: Tensor) -> Tensor:
        identity = torch.eye(actions.shape[-1], dtype=actions.dtype, device=actions.device)
        curvature = self.q.linearise(actions).hessian(self.pull.new_ones(1, 1, 1))
        return curvature - 2 * self.pull * identity


def inside(values: Tensor) -> Tensor:
    return values.permute(1, 2, 0)


def outside(values: Tensor) -> Tensor:
    return values.permute(2, 0, 1)


def _product(weight: Tensor, values: Tensor) -> Tensor:
    return torch.bmm(weight.expand(values.shape[0], -1, -1), values)


def _plus_product(total: Tensor, weight: Tensor, values: Tensor) -> Tensor:
    return torch.baddbmm(total, weight.expand(values.shape[0], -1, -1), values)
