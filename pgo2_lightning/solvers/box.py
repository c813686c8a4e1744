"""Maximising a concave function over a box, for a batch of independent problems."""

from collections.abc import Callable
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


def optimality_gap(action: Tensor, gradient: Tensor, low: Bound, high: Bound) -> Tensor:
    """max over the box of g·(x − a). A concave function lies under its tangent plane."""
    return torch.maximum(gradient * (low - action), gradient * (high - action)).sum(-1)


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
    state = _Ascent.begin(objective, start, low, high)
    for iteration in range(iterations):
        if _closed(state.action, state.gradient, low, high, tolerance):
            break
        state = _ascend(objective, state, low, high, first=iteration == 0)[0]
    return Solution(*state[:2], optimality_gap(state.action, state.gradient, low, high))


def settled_ascent(objective: ValueAndGradient, start: Tensor, iterations: int) -> Tensor:
    """The same ascent on [−1, 1], as an exportable loop that a row leaves when it stops moving."""
    state = _Ascent.begin(objective, start, -1.0, 1.0)
    state = _ascend(objective, state, -1.0, 1.0, first=True)[0]

    def goes_on(count: Tensor, moving: Tensor, *state: Tensor) -> Tensor:
        return (count < iterations) & (moving.sum() > 0)

    def step(count: Tensor, moving: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        new, move = _ascend(objective, _Ascent(*state), -1.0, 1.0, first=False)
        action = torch.where(moving, new.action, state[0])
        # Any longer move may still teach the row that a direction is flat, and send it far.
        moving = moving & (move.square().sum(-1, keepdim=True) > _RESOLVED**2)
        return count + 1, moving, action, *new[1:]

    moving = torch.ones_like(state.radius, dtype=torch.bool)
    loop: tuple[Tensor, ...] = (torch.ones((), dtype=torch.int64), moving, *state)
    if torch.compiler.is_exporting():
        return torch.while_loop(goes_on, step, loop)[2]
    while goes_on(*loop):
        loop = step(*loop)
    return loop[2]


class _Ascent(NamedTuple):
    action: Tensor
    value: Tensor
    gradient: Tensor
    inverse: Tensor  # of the curvature, as a matrix
    radius: Tensor

    @classmethod
    def begin(
        cls, objective: ValueAndGradient, start: Tensor, low: Bound, high: Bound
    ) -> "_Ascent":
        action = _project(start, low, high)
        value, gradient = objective(action)
        identity = torch.eye(action.shape[-1], dtype=action.dtype, device=action.device)
        inverse = 0.5 / (gradient.abs().amax(-1, keepdim=True)[..., None] + _TINY) * identity
        width = (torch.zeros_like(action) + (high - low)).amax(-1, keepdim=True)
        return cls(action, value, gradient, inverse, width)


def _ascend(
    objective: ValueAndGradient, state: _Ascent, low: Bound, high: Bound, first: bool
) -> tuple[_Ascent, Tensor]:
    """One iteration, and the move that it tried."""
    if state.action.shape[-1] == 1:
        return _secant_step(objective, state, low, high)
    return _bfgs_step(objective, state, low, high, first)


def _secant_step(
    objective: ValueAndGradient, state: _Ascent, low: Bound, high: Bound
) -> tuple[_Ascent, Tensor]:
    """The Barzilai-Borwein step, which on a line is the secant method."""
    action, value, gradient, step = *state[:3], state.inverse[..., 0]
    trial = _project(action + step * gradient, low, high)
    trial_value, trial_gradient = objective(trial)
    accept = _no_worse(trial_value, value)[..., None]
    move = trial - action
    bend = move * (gradient - trial_gradient)
    secant = move.square() / bend.clamp(min=_TINY**2)
    limit = torch.where(accept, 8 * step, step / 2).clamp(max=1 / _TINY)
    step = torch.where(bend > 0, torch.minimum(secant, limit), limit)
    kept = _kept(state, accept, trial, trial_value, trial_gradient)
    return _Ascent(*kept, step[..., None], state.radius.clone()), move


def _bfgs_step(
    objective: ValueAndGradient, state: _Ascent, low: Bound, high: Bound, first: bool
) -> tuple[_Ascent, Tensor]:
    """BFGS on the free coordinates, within a trust radius.

    With one step length for all coordinates, some rows are still wandering after 20 iterations,
    and where they stop then depends on rounding: an exported policy would act differently.
    """
    action, value, gradient, inverse, radius = state
    pressing = ((action <= low) & (gradient < 0)) | ((action >= high) & (gradient > 0))
    free = (~pressing).to(action.dtype)
    direction = _times(inverse, gradient * free) * free
    length = direction.abs().amax(-1, keepdim=True).clamp(min=_TINY)
    trial = _project(action + direction * (radius / length).clamp(max=1), low, high)
    trial_value, trial_gradient = objective(trial)
    accept, move = _no_worse(trial_value, value)[..., None], trial - action
    inverse = _bfgs_update(inverse, move, (gradient - trial_gradient) * free, rescale=first)
    width = high - low
    width = width.amax(-1, keepdim=True) if isinstance(width, Tensor) else width
    radius = torch.where(accept, (4 * radius).clamp(max=width), radius.minimum(length) / 3)
    return _Ascent(*_kept(state, accept, trial, trial_value, trial_gradient), inverse, radius), move


def _kept(
    state: _Ascent, accept: Tensor, action: Tensor, value: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        torch.where(accept, action, state.action),
        torch.where(accept[..., 0], value, state.value),
        torch.where(accept, gradient, state.gradient),
    )


def _bfgs_update(inverse: Tensor, move: Tensor, change: Tensor, rescale: bool) -> Tensor:
    """The inverse curvature, made to map `change` to `move`. Where nothing bends it just grows."""
    bend = (move * change).sum(-1, keepdim=True).clamp(min=_TINY**2)
    square = move.square().sum(-1, keepdim=True)
    too_short_by = square / bend / inverse.amax((-2, -1))[..., None]
    moved, flat = square > _RESOLVED**2, too_short_by > _FLAT
    growth = too_short_by.clamp(max=8) if rescale else 1 + 3 * flat.to(move.dtype)
    inverse = torch.where(moved[..., None], inverse * growth[..., None], inverse)
    weight = (moved & ~flat).to(move.dtype) / bend
    mapped = _times(inverse, change)
    stretch = (1 + weight * (change * mapped).sum(-1, keepdim=True)) / 2
    half = (weight * (stretch * move - mapped))[..., None] * move[..., None, :]
    return inverse + half + half.mT


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(-1)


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
        if _closed(action, gradient, low, high, tolerance):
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


def _closed(
    action: Tensor, gradient: Tensor, low: Bound, high: Bound, tolerance: float | None
) -> bool:
    if tolerance is None:
        return False
    return bool((optimality_gap(action, gradient, low, high) <= tolerance).all())
