"""The terms that rewards are usually written in, chosen by forward selection.

A network rounds off the kink of |level − setpoint|, which is where a good controller lives, and
loses it beyond the log. A term that has the kink does neither.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pgo2_lightning.policies.units import Units

_MOST_TERMS, _MOST_PAIRS, _ROWS = 12, 200, 4000
_WORTH = 0.8  # a term must cut the remaining squared error to this share
_SHAPES = 4  # x, |x|, x², log(|x| + width)
_WIDTHS = (0.003, 0.01, 0.03, 0.1, 0.3)  # in standard deviations of x
_REFINED = torch.logspace(-0.3, 0.3, 25)


class RewardTerms(nn.Module):
    """Σ weight · shape(x), where x is a column or the difference of two, in the user's units."""

    mixing: Tensor
    offset: Tensor
    shapes: Tensor
    widths: Tensor
    weights: Tensor
    level: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("mixing", torch.zeros(inputs, _MOST_TERMS))
        self.register_buffer("offset", torch.zeros(_MOST_TERMS))
        self.register_buffer("shapes", torch.zeros(_SHAPES, _MOST_TERMS))
        self.register_buffer("widths", torch.ones(_MOST_TERMS))
        self.register_buffer("weights", torch.zeros(_MOST_TERMS))
        self.register_buffer("level", torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """Of rows of (state, next state, action), in the networks' units."""
        values = _shaped(inputs @ self.mixing + self.offset, self.widths)
        return (values * self.shapes).sum(-2) @ self.weights + self.level

    def fit(self, inputs: Tensor, rewards: Tensor, units: Units, modelled: Tensor) -> None:
        stride = len(inputs) // _ROWS + 1
        inputs, rewards = inputs[::stride].double(), rewards[::stride].double()
        mixing, offset = _arguments(inputs, units, modelled)
        arguments, count = inputs @ mixing + offset, len(offset)
        plain = _shaped(arguments, arguments.new_ones(()))[:, :-1].flatten(1)
        library = torch.cat([plain, *((arguments.abs() + w).log() for w in _WIDTHS)], 1)
        chosen = _forward_selection(library, rewards)
        kinds, columns, used = chosen // count, chosen % count, slice(len(chosen))
        self.mixing[:, used], self.offset[used] = mixing[:, columns], offset[columns]
        self.shapes[:, used] = torch.eye(_SHAPES)[:, kinds.clamp(max=_SHAPES - 1)]
        self.widths[used] = torch.tensor((1.0,) * (_SHAPES - 1) + _WIDTHS)[kinds]
        self._solve(inputs, rewards)

    def _solve(self, inputs: Tensor, rewards: Tensor) -> None:
        """The weights by least squares, with each logarithm's width tuned in turn."""
        arguments = inputs @ self.mixing.double() + self.offset

        def solution(widths: Tensor) -> tuple[float, Tensor]:
            design = pad((_shaped(arguments, widths) * self.shapes).sum(-2), (0, 1), value=1)
            weights = torch.linalg.pinv(design.T @ design, hermitian=True) @ design.T @ rewards
            return float((design @ weights - rewards).square().sum()), weights

        for term in self.shapes[-1].nonzero()[:, 0].repeat(2):
            trials = self.widths.repeat(len(_REFINED), 1)
            trials[:, term] *= _REFINED
            self.widths.copy_(min(trials, key=lambda widths: solution(widths)[0]))
        weights = solution(self.widths)[1]
        self.weights.copy_(weights[:-1])
        self.level.copy_(weights[-1])


def _shaped(arguments: Tensor, widths: Tensor) -> Tensor:
    size = arguments.abs()
    return torch.stack([arguments, size, size.square(), (size + widths).log()], -2)


def _arguments(inputs: Tensor, units: Units, modelled: Tensor) -> tuple[Tensor, Tensor]:
    """Affine maps of unit spread: to each column, and to differences within a state.

    Also to each action less each standardised column, whose square holds their product.
    """
    size, actions = len(modelled), units.action_size
    half, middle = torch.ones(actions), torch.zeros(actions)
    if not units.discrete:
        half, middle = (units.high - units.low) / 2, (units.high + units.low) / 2
    scales = torch.cat([units.spread[modelled].repeat(2), half]).double()
    centres = torch.cat([units.mean[modelled].repeat(2), middle]).double()
    # Of many columns, those that track one another.
    states = inputs[:, :size] * scales[:size] + centres[:size]
    first, second = torch.triu_indices(size, size, 1)
    apart = torch.cdist(states.T, states.T)[first, second] / (scales[first] + scales[second])
    kept = apart.argsort()[:_MOST_PAIRS]
    first, second = (torch.cat([side[kept], side[kept] + size]) for side in (first, second))
    each = torch.eye(len(scales)).double()
    signs = torch.cat([each, each[:, first] - each[:, second]], 1)
    mixing, offset = scales[:, None] * signs, centres @ signs
    crossed = (each[:, None, 2 * size :] - each[:, : 2 * size, None]).flatten(1)[:, :_MOST_PAIRS]
    mixing, offset = torch.cat([mixing, crossed], 1), pad(offset, (0, crossed.shape[1]))
    spread = (inputs @ mixing).std(0).nan_to_num(0.0)
    varies = spread > 1e-6 * mixing.abs().amax(0)
    return (mixing / spread)[:, varies], (offset / spread)[varies]


def _forward_selection(library: Tensor, target: Tensor) -> Tensor:
    """Orthogonal least squares, up to the last term that was worth having."""
    library, left = library - library.mean(0), target - target.mean()
    floor, exact = 1e-6 * library.square().sum(0) + 1e-30, 1e-4 * left @ left
    chosen, worthwhile = list[int](), 0
    while len(chosen) < min(_MOST_TERMS, library.shape[1], len(target) // 20):
        if (before := left @ left) <= exact:
            break
        best = int(((left @ library).square() / (library.square().sum(0) + floor)).argmax())
        direction = torch.nn.functional.normalize(library[:, best], dim=0)
        left = left - direction * (direction @ left)
        library = library - direction[:, None] * (direction @ library)
        chosen.append(best)
        worthwhile = len(chosen) if left @ left < _WORTH * before else worthwhile
    return torch.tensor(chosen[:worthwhile], dtype=torch.int64)
