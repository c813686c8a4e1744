"""The last word on a policy's action: its limits, and what it does with a bad reading."""

import numpy as np
import torch
from torch import Tensor, nn

from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
from pgo2_lightning.policies.limits import Limits, Seen
from pgo2_lightning.policies.units import rounded_inward

NO_ACTION = -(2**31)  # a discrete policy's NaN
_WILD = 3  # widths beyond all that a policy has seen
_LARGEST = float(np.finfo(np.float32).max)


class Guard(nn.Module):
    """In the user's units. Actions are rows of floats, and a discrete one is a single column.

    A mask that allows nothing counts as a bad reading.
    """

    low: Tensor
    high: Tensor
    reach: Tensor
    start: Tensor
    fallback: Tensor
    numbers: Tensor  # of the discrete actions
    sane: Tensor  # the lowest and the highest reading
    whole: Tensor  # the action space, and as far beyond it as a gauge may read

    def __init__(self, space: ActionSpace, limits: Limits, seen: Seen | None = None) -> None:
        super().__init__()
        self.limits, self.rate_limited = limits, limits.max_change is not None
        self.narrows = self.rate_limited or limits.low is not None or limits.high is not None
        discrete = isinstance(space, DiscreteActions)
        if isinstance(space, DiscreteActions):
            numbers = np.arange(space.start, space.start + space.count)
            low, high = numbers[:1], numbers[-1:]
        else:
            numbers, low, high = np.arange(0), np.array(space.low), np.array(space.high)
        whole = np.array([low - (high - low) / 10, high + (high - low) / 10])
        low, high = np.maximum(low, limits.low or low), np.minimum(high, limits.high or high)
        reach = np.minimum(limits.max_change or np.inf, 2 * (high - low))
        # A sum in float32 must not round past the limit.
        rounding = 2 * np.spacing(np.maximum(np.abs(low), np.abs(high)).astype(np.float32))
        sane = np.array([[-_LARGEST], [_LARGEST]])
        if seen is not None and seen.has_columns:
            varied = np.less(seen.low, seen.high)  # a policy ignores any other column
            sane = np.where(varied, seen.fences(_WILD), sane)[:, :-1].clip(*sane)
        buffers = {
            "low": rounded_inward(low, toward=high),
            "high": rounded_inward(high, toward=low),
            "reach": reach if discrete else (reach - rounding).clip(min=0),
            "start": limits.start or low,
            "fallback": limits.fallback or low,
            "numbers": numbers,
            "sane": sane,
            "whole": whole,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.as_tensor(values).float(), persistent=False)

    def readable(self, observations: Tensor) -> Tensor:
        """For each number."""
        rows = observations.flatten(1)
        return (rows >= self.sane[0]) & (rows <= self.sane[1])

    def possible(self, actions: Tensor) -> Tensor:
        return (actions >= self.whole[0]) & (actions <= self.whole[1])

    def box(self, last: Tensor) -> tuple[Tensor, Tensor]:
        """Where the last action is too far outside the bounds to obey both, the bounds win."""
        if not self.rate_limited:
            return self.low, self.high
        low, high = (last - self.reach, last + self.reach)
        return low.maximum(self.low).minimum(self.high), high.maximum(self.low).minimum(self.high)

    def allowed(self, last: Tensor) -> Tensor:
        low, high = self.box(last)
        return (self.numbers >= low) & (self.numbers <= high)

    def settle(self, actions: Tensor, sound: Tensor, last: Tensor) -> Tensor:
        """Within the limits. A row that is not sound heads for the fallback, or else is NaN."""
        low, high = self.box(last)
        actions = torch.where(sound, actions, self.fallback).maximum(low).minimum(high)
        return actions if self.limits.fallback else torch.where(sound, actions, torch.nan)
