"""From a later log of any length, the few rows that the correction is fitted to."""

from typing import NamedTuple

import torch
from torch import Tensor

from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.queries.correction import MOST_QUERIES

_STRETCHES = 16
_BLOCK, _AT_ONCE = 32, 8192  # rows
_FINEST = 0.01  # in typical steps, or in the rewards' spread
# A block's median error counts for a change by its log ratio to the held-out one, less an
# allowance, and up to a cap. So a short upset cannot outweigh the sound days after it.
_ALLOWANCE, _CAP, _ENOUGH = 0.2, 0.3, 1.5


class Selection(NamedTuple):
    rows: Tensor
    since: int | None  # the row from which the model misses more than it did, if there is one


def select(simulator: Simulator, rows: Batch) -> Selection:
    """Stretches from the change on: in each part of that time, where the actions vary most."""
    since = _change_point(simulator, simulator.layout.steps(rows))
    places, length = torch.arange(since or 0, len(rows)), MOST_QUERIES // _STRETCHES
    if len(places) <= MOST_QUERIES:
        return Selection(places, since)
    stretches = []
    for part in places.tensor_split(_STRETCHES):
        variety = rows.actions[part].unfold(0, length, 1).var(-1).sum(-1)
        stretches.append(part[variety.argmax() :][:length])
    return Selection(torch.cat(stretches), since)


def _change_point(simulator: Simulator, steps: Steps) -> int | None:
    """By a cumulative sum from the end, in the column where that grows highest."""
    model = simulator.model
    usable = (~steps.terminated & (steps.age >= model.layout.lags)).nonzero()[:, 0]
    usable = usable[len(usable) % _BLOCK :]
    if not len(usable):
        return None
    errors = torch.cat([_errors(simulator, steps[part]) for part in usable.split(_AT_ONCE)])
    units = torch.cat([torch.ones(model.layout.modelled), model.reward_spread[None]])
    held_out = model.residuals.abs().median(0).values + _FINEST * units
    ratios = errors.abs().unflatten(0, (-1, _BLOCK)).median(1).values / held_out
    sums = (ratios.log() - _ALLOWANCE).clamp(-_CAP, _CAP).flip(0).cumsum(0).flip(0).amax(1)
    block = int(sums.argmax())
    return None if sums[block] < _ENOUGH else int(usable[block * _BLOCK]) if block else 0


@torch.no_grad()
def _errors(simulator: Simulator, steps: Steps) -> Tensor:
    model = simulator.model
    missed = steps.changes - simulator.bounded(steps.contexts, model.mean_change(steps))
    rewards = model.reward_misses(steps)
    return torch.cat([missed, rewards[:, None] * (simulator.rules.formula is None)], 1)
