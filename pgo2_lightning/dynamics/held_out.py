"""How wrong the ensemble is on rows that it has not seen."""

from typing import Any

import torch
from torch import Tensor

from pgo2_lightning.dynamics.ensemble import POOL, Ensemble
from pgo2_lightning.dynamics.networks import rms
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.steps import Steps
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units

_BLOCK = 61  # one stretch in ten is held out; a prime, so as not to keep time with episodes
_REPLAYS = 512
_EXACT = 0.01  # typical steps


def held_out(count: int) -> Tensor:
    return torch.arange(count) // min(_BLOCK, count // 20 + 1) % 10 == 1


def split(steps: Steps, usable: Tensor) -> tuple[Steps, Steps]:
    """Rows to train on and to test on. A log too small to divide serves as both."""
    held = held_out(len(steps))
    sides = (usable & ~held, usable & held)
    training, testing = (steps[side] if side.any() else steps for side in sides)
    return training, testing[:: len(testing) // (4 * POOL) + 1]


def measure(model: Ensemble, log: Batch, units: Units, horizon: int) -> None:
    """Store its errors in the model."""
    model.reward_spread.fill_(units.value.reward_spread)
    layout, simulator = model.layout, Simulator(model, log, log[:0], Rules(units))
    steps = layout.steps(log)
    rows = split(steps, ~steps.terminated & (steps.age >= layout.lags))[1]
    rows = rows[torch.randperm(max(len(rows), POOL)) % len(rows)]
    contexts = model.each(rows.contexts)
    predicted = simulator.bounded(contexts, model.change(contexts, model.each(rows.actions)))
    errors = (rows.changes - predicted.mean(0)) * ~rows.terminated[:, None]
    rewards = model.reward_misses(rows)
    model.residuals = torch.cat([errors, rewards[:, None]], 1)[:POOL]
    learned = _misfit(errors, predicted.var(0, correction=0)) * (model.network.scale > 0)
    model.misfit = learned.maximum(_collisions(model, errors))
    rows.contexts.copy_(layout.at_rest(rows.contexts[:, : layout.states]))
    model.unaided = rms(model.misses(rows), 0)
    model.errors = {
        "history": layout.lags,
        "error_1": float(rms(errors * layout.step)),
        "error_reward": float(rms(rewards)),
        **replay_errors(simulator, steps, horizon, layout.lags),
        "misfit": float(model.misfit.max()),
    }


def _misfit(errors: Tensor, disagreement: Tensor) -> Tensor:
    """The part of each column's error that is the model's fault, and not the system's noise.

    Noise is as large where the members agree as where they do not. The excess is scaled by the root
    of its share, since a small difference of two large errors is mostly chance.
    """
    squares = errors.square()
    agreed = squares.gather(0, disagreement.argsort(0)[: len(errors) // 2]).mean(0)
    return (squares.mean(0) - agreed).relu() / (squares.mean(0).sqrt() + 1e-12)


def _collisions(model: Ensemble, errors: Tensor) -> Tensor:
    """All of the error of a column that the action moves, and that is otherwise exact.

    Rare collisions may teach the networks nothing, so that the members agree. They are no noise.
    """
    layout = model.layout
    first = layout.modelled + layout.history
    effect = model.linear.weight[:, first : first + layout.actions].mean(0).abs().amax(0)
    exact = errors.abs().median(0).values < _EXACT
    return rms(errors, 0) * (exact & (effect > _EXACT))


@torch.no_grad()
def replay_errors(simulator: Simulator, steps: Steps, horizon: int, lags: int) -> dict[str, Any]:
    """The error after replaying held-out actions open loop, and that of predicting no change."""
    model, layout = simulator.model, simulator.layout
    usable = held_out(len(steps)) & ~steps.terminated
    horizon = min(horizon, int((steps.age * usable).max()) - lags + 1)
    last = (usable & (steps.age >= lags + horizon - 1)).nonzero()[:, 0]
    if horizon < 1 or not len(last):
        return {"horizon": 0, "error_horizon": None, "error_no_change": None}
    last = last[:: len(last) // _REPLAYS + 1]
    first = steps.contexts[last - horizon + 1]
    contexts = model.each(first)
    for back in reversed(range(horizon)):
        actions = model.each(steps.actions[last - back])
        changes = simulator.bounded(contexts, model.change(contexts, actions))
        contexts = layout.advanced(contexts, actions, changes)
    real = layout.read(steps.contexts[last]) + steps.changes[last] * layout.step
    return {
        "horizon": horizon,
        "error_horizon": float(rms(layout.read(contexts.mean(0)) - real)),
        "error_no_change": float(rms(layout.read(first) - real)),
    }
