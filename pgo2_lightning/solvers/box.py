"""Maximising a concave function over a box, for a batch of independent problems."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Bound = Tensor | float
ValueAndGradient = Callable[[Tensor], tuple[Tensor, Tensor]]

# A trial may lose this share of the value to rounding and still count as no worse. Near the top
# the values differ by less than float32 resolves, while the gradients still point the way.
_ROUNDING = 1e-6
_TINY = 1e-12
_RESOLVED = 3e-6  # over a shorter move, a change of gradient is mostly rounding
_FLAT = 1e3  # a curvature this many times below the estimate counts as none


class Solution(NamedTuple):
    action: Tensor  # (..., action size)
    value: Tensor  # (...)
    gap: Tensor  # (...); for a concave objective, max − value ≤ gap


class TwiceDifferentiable(Protocol):
    def value_and_gradient(self, actions: Tensor) -> tuple[Tensor, Tensor]: ...

    def hessian(self, actions: Tensor) -> Tensor: ...


def optimality_gap(
    action: Tensor, gradient: Tensor, low: Bound, high: Bound, axis: int = -1
) -> Tensor:
    """max over the box of g·(x − a). A concave function lies under its tangent plane."""
    return torch.maximum(gradient * (low - action), gradient * (high - action)).sum(axis)


def projected_gradient(
    objective: ValueAndGradient,
    start: Tensor,
    iterations: int,
    low: Bound = -1.0,
    high: Bound = 1.0,
    tolerance: float | None = None,
) -> Solution:
    """Projected ascent that learns each row's curvature from its gradients.

    An iteration is one evaluation. Without a tolerance nothing branches on the data.
    """
    box = _Box.around(objective, start, low, high)
    state = box.begin(start)
    for iteration in range(iterations):
        if tolerance is not None and (box.gap(state) <= tolerance).all():
            break
        state = box.ascend(state, first=iteration == 0)[0]
    return Solution(state.action.movedim(0, -1), state.value, box.gap(state))


def settled_ascent(objective: ValueAndGradient, start: Tensor, iterations: int) -> Tensor:
    """The same ascent on [−1, 1], as an exportable loop that a row leaves when it stops moving."""
    box = _Box(objective, -1.0, 1.0, 2.0)
    state = box.ascend(box.begin(start), first=True)[0]

    def goes_on(count: Tensor, moving: Tensor, *state: Tensor) -> Tensor:
        return (count < iterations) & (moving.sum() > 0)

    def step(count: Tensor, moving: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        new, move = box.ascend(_Ascent(*state), first=False)
        action = torch.where(moving, new.action, state[0])
        # Any longer move may still teach the row that a direction is flat, and send it far.
        moving = moving & (move.square().sum(0) > _RESOLVED**2)
        return count + 1, moving, action, *new[1:]

    moving = torch.ones_like(state.radius, dtype=torch.bool)
    loop: tuple[Tensor, ...] = (torch.ones((), dtype=torch.int64), moving, *state)
    if torch.compiler.is_exporting():
        return torch.while_loop(goes_on, step, loop)[2].movedim(0, -1)
    while goes_on(*loop):
        loop = step(*loop)
    return loop[2].movedim(0, -1)


class _Ascent(NamedTuple):
    """An action's coordinates are the first axis, so that the long axis of rows is innermost."""

    action: Tensor
    value: Tensor
    gradient: Tensor
    inverse: Tensor  # of the curvature, as a matrix on the first two axes
    radius: Tensor


@dataclass(frozen=True)
class _Box:
    objective: ValueAndGradient
    low: Bound
    high: Bound
    width: Bound  # of its longest side

    @classmethod
    def around(cls, objective: ValueAndGradient, start: Tensor, low: Bound, high: Bound) -> "_Box":
        low, high = (
            _coordinates_first(bound.expand_as(start)) if isinstance(bound, Tensor) else bound
            for bound in (low, high)
        )
        width = high - low
        return cls(objective, low, high, width.amax(0) if isinstance(width, Tensor) else width)

    def begin(self, start: Tensor) -> _Ascent:
        action, value, gradient = self.trial(_coordinates_first(start))
        identity = torch.eye(action.shape[0], dtype=action.dtype, device=action.device)
        inverse = identity[:, :, *[None] * value.ndim] * (0.5 / (gradient.abs().amax(0) + _TINY))
        return _Ascent(action, value, gradient, inverse, torch.zeros_like(value) + self.width)

    def trial(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The nearest action in the box, its value and its gradient."""
        action = _project(action, self.low, self.high)
        value, gradient = self.objective(action.movedim(0, -1))
        return action, value, _coordinates_first(gradient)

    def gap(self, state: _Ascent) -> Tensor:
        return optimality_gap(state.action, state.gradient, self.low, self.high, axis=0)

    def ascend(self, state: _Ascent, first: bool) -> tuple[_Ascent, Tensor]:
        """One iteration, and the move that it tried."""
        if state.action.shape[0] == 1:
            return self._secant_step(state)
        return self._bfgs_step(state, first)

    def _secant_step(self, state: _Ascent) -> tuple[_Ascent, Tensor]:
        """The Barzilai-Borwein step, which on a line is the secant method."""
        action, value, gradient, step = *state[:3], state.inverse[0]
        trial = self.trial(action + step * gradient)
        accept, move = _no_worse(trial[1], value), trial[0] - action
        bend = move * (gradient - trial[2])
        secant = move.square() / bend.clamp(min=_TINY**2)
        limit = torch.where(accept, 8 * step, step / 2).clamp(max=1 / _TINY)
        step = torch.where(bend > 0, torch.minimum(secant, limit), limit)
        return _Ascent(*_kept(state, accept, trial), step[None], state.radius.clone()), move

    def _bfgs_step(self, state: _Ascent, first: bool) -> tuple[_Ascent, Tensor]:
        """BFGS on the free coordinates, within a trust radius.

        With one step length for all coordinates, some rows are still wandering after 20 iterations,
        and where they stop then depends on rounding: an exported policy would act differently.
        """
        action, value, gradient, inverse, radius = state
        pressing = (action <= self.low) & (gradient < 0) | (action >= self.high) & (gradient > 0)
        free = (~pressing).to(action.dtype)
        direction = _times(inverse, gradient * free) * free
        length = direction.abs().amax(0).clamp(min=_TINY)
        trial = self.trial(action + direction * (radius / length).clamp(max=1))
        accept, move = _no_worse(trial[1], value), trial[0] - action
        inverse = _bfgs_update(inverse, move, (gradient - trial[2]) * free, rescale=first)
        radius = torch.where(accept, (4 * radius).clamp(max=self.width), radius.minimum(length) / 3)
        return _Ascent(*_kept(state, accept, trial), inverse, radius), move


def _coordinates_first(actions: Tensor) -> Tensor:
    return actions.movedim(-1, 0).contiguous()


def _kept(
    state: _Ascent, accept: Tensor, trial: tuple[Tensor, Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    action, value, gradient = (
        torch.where(accept, new, old) for new, old in zip(trial, state[:3], strict=True)
    )
    return action, value, gradient


def _bfgs_update(inverse: Tensor, move: Tensor, change: Tensor, rescale: bool) -> Tensor:
    """The inverse curvature, made to map `change` to `move`. Where nothing bends it just grows."""
    bend, square = (move * change).sum(0).clamp(min=_TINY**2), move.square().sum(0)
    too_short_by = square / bend / inverse.amax((0, 1))
    moved, flat = square > _RESOLVED**2, too_short_by > _FLAT
    growth = too_short_by.clamp(max=8) if rescale else 1 + 3 * flat.to(move.dtype)
    inverse = inverse * torch.where(moved, growth, 1.0)
    weight = (moved & ~flat).to(move.dtype) / bend
    mapped = _times(inverse, change)
    stretch = (1 + weight * (change * mapped).sum(0)) / 2
    half = (weight * (stretch * move - mapped))[:, None] * move
    return inverse + half + half.transpose(0, 1)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector).sum(1)


def projected_newton(
    objective: TwiceDifferentiable,
    start: Tensor,
    iterations: int,
    low: Bound = -1.0,
    high: Bound = 1.0,
    tolerance: float | None = None,
) -> Solution:
    """Bertsekas (1982): Newton on the free coordinates, a scaled gradient on those at a bound.

    Each row has its own Levenberg damping in place of a line search, so that an iteration is
    one evaluation. The damping scales with the gradient, and so vanishes at the optimum.
    """
    action = _project(start, low, high)
    value, gradient = objective.value_and_gradient(action)
    identity = torch.eye(action.shape[-1], dtype=action.dtype, device=action.device)
    damping = torch.full_like(value, 0.25)
    for _ in range(iterations):
        if tolerance is not None:
            gap = optimality_gap(action, gradient, low, high)
            if (gap <= tolerance).all():
                break
        pressing = ((action - low < 1e-4) & (gradient < 0)) | (
            (high - action < 1e-4) & (gradient > 0)
        )
        free = (~pressing).to(action.dtype)
        coupled = torch.maximum(free[..., :, None] * free[..., None, :], identity)
        curvature = -objective.hessian(action) * coupled
        ridge = damping * (gradient * free).abs().amax(-1) + _TINY
        ridge = ridge + _ROUNDING * curvature.diagonal(dim1=-2, dim2=-1).amax(-1)
        # `solve` would wait for the device to say whether it failed. A failed trial is declined.
        damped = curvature + ridge[..., None, None] * identity
        direction = torch.linalg.solve_ex(damped, gradient[..., None]).result[..., 0]
        trial = _project(action + direction, low, high)
        trial_value, trial_gradient = objective.value_and_gradient(trial)
        accept = _no_worse(trial_value, value)
        damping = torch.where(accept, damping / 2, damping * 8)
        action = torch.where(accept[..., None], trial, action)
        gradient = torch.where(accept[..., None], trial_gradient, gradient)
        value = torch.where(accept, trial_value, value)
    return Solution(action, value, optimality_gap(action, gradient, low, high))


def _project(action: Tensor, low: Bound, high: Bound) -> Tensor:
    return action.clamp(min=low).clamp(max=high)


def _no_worse(trial: Tensor, current: Tensor) -> Tensor:
    return trial >= current - _ROUNDING * (1 + current.abs())
