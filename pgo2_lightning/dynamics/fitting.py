"""Fitting the ensemble to a log."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.held_out import measure, replay_errors, split
from pgo2_lightning.dynamics.linear import fit_linear_path
from pgo2_lightning.dynamics.networks import rms, step_at
from pgo2_lightning.dynamics.reward import Reward
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.dynamics.simulator import Simulator
from pgo2_lightning.dynamics.steps import Layout
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units
from pgo2_lightning.seeding import derive_seed

_BATCH, _RATE = 256, 6e-3
MOST_ROWS = 300_000
_LAGS, _MOST_HISTORY = (1, 2, 4, 8), 128  # steps, and numbers
# History must cut some column's error by this share, and by this part of its typical step, and
# must leave the error at many steps no worse.
_BETTER, _VISIBLY, _NO_WORSE = 0.1, 0.05, 1.02
# Once it is needed, too little of it confounds a closed loop's actions with what they responded to.
_STILL_BETTER, _STILL_VISIBLY = 0.03, 0.005
# Nothing in a log sets the slope across a constraint such as cos² + sin² = 1, so rollouts would
# drift off it. The inputs get noise, of which the model learns to undo a share.
_BLUR, _RESTORING = 0.02, 0.3
_EXACT = 1e-3  # in typical steps, or in the rewards' spread: an error that needs no network
_BOTH = 1.5  # how much a reward must gain by reading both states
_LOGIT = 5.0


def fit_ensemble(
    log: Batch, rules: Rules, config: DynamicsConfig, updates: int, seed: int
) -> Ensemble:
    """On the CPU, and a function of its arguments alone."""
    units = rules.units
    stretches = torch.arange(len(log)) // 1000 % (len(log) // MOST_ROWS + 1) == 0
    log = log[stretches.nonzero()[:, 0]]

    def changes(lags: int, members: int, updates: int) -> Ensemble:
        model = Ensemble(Layout.fit(log, lags), units.discrete, members, config.width)
        _fit_changes(model, log, updates)
        return model

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(derive_seed(seed, "dynamics"))
        lags = config.history
        if lags is None:
            lags = _needed_history(
                log, units, lambda n: changes(n, 1, updates // 4), config.horizon
            )
        model = changes(lags, config.members, updates)
        if rules.formula is None:
            _fit_reward(model, log, units, updates)
        _fit_ending(model, log, updates)
        model.trend.fit(log)
        measure(model.requires_grad_(False), log, units, config.horizon)
    return model


def _needed_history(
    log: Batch, units: Units, short_fit: Callable[[int], Ensemble], horizon: int
) -> int:
    """The fewest lags that no longer history clearly beats."""
    layout = Layout.fit(log, 0)
    size, age = layout.modelled + layout.actions, layout.steps(log).age
    choices = [0, *(n for n in _LAGS if n * size <= _MOST_HISTORY and n <= age.median())]
    errors, drifts = {}, []
    for lags in choices if len(choices) > 1 else ():
        model = short_fit(lags)
        steps = model.layout.steps(log)
        replayed = replay_errors(
            Simulator(model, log, log[:0], Rules(units)), steps, horizon, choices[-1]
        )
        drifts.append(replayed["error_horizon"] or 0.0)
        if drifts[-1] <= _NO_WORSE * drifts[0]:
            testing = split(steps, ~log.terminated & (age >= choices[-1]))[1]
            errors[lags] = rms(model.misses(testing), 0)
    for lags, error in errors.items():
        gain = error - torch.stack([*errors.values()]).amin(0)
        better, visibly = (_STILL_BETTER, _STILL_VISIBLY) if lags else (_BETTER, _VISIBLY)
        if not ((gain > better * error) & (gain > visibly)).any():
            return lags
    return max(errors, default=0)


def _fit_changes(model: Ensemble, log: Batch, updates: int) -> None:
    steps = model.layout.steps(log)
    training, testing = split(steps, ~steps.terminated & (steps.age >= model.layout.lags))
    fit_linear_path(model, training)
    model.network.scale.zero_()
    alone, inputs = model.misses(testing), model.layout.inputs(training.contexts)
    scale = rms(model.misses(training), 0).clamp(min=_EXACT / 2)

    coarse = scale > _BLUR  # in any other column the noise would drown what is left to learn

    def loss(rows: Tensor) -> Tensor:
        here, actions = inputs[rows], training.actions[rows]
        noise = _BLUR * torch.randn_like(here)
        with torch.no_grad():
            restoring = _RESTORING * noise[..., : len(scale)] / model.layout.step
            blurred = model.linear_part(here + noise, actions) + restoring
            left = training.changes[rows] - blurred.where(coarse, model.linear_part(here, actions))
        return smooth_l1_loss(model.network(here + noise, actions) / scale, left / scale, beta=0.3)

    if scale.max() > _EXACT and not training.terminated.all():
        model.network.scale = scale
        _train(model.network, loss, model.members, len(training), updates)
        # Where the network adds nothing, it would only wander outside the log.
        aided = model.misses(testing)
        helps = [aided.norm(order, dim=0) < 0.98 * alone.norm(order, dim=0) for order in (1, 2)]
        model.network.scale = scale * (helps[0] | helps[1])
        model.nonlinear = rms(alone - model.misses(testing), 0)


def _fit_reward(model: Ensemble, log: Batch, units: Units, updates: int) -> None:
    """On the next state, on the state, or only if need be on both.

    In a log each predicts the other. A reward that read both would break once the system changed.
    """
    layout, exact = model.layout, _EXACT * units.value.reward_spread
    training, testing = split(layout.steps(log), torch.ones_like(log.terminated))
    inputs, unseen = model.transitions_of(training), model.transitions_of(testing)
    going = ~training.terminated  # an ending's prize is the network's to learn
    ordinary = going if going.any() else ~going

    def fitted(reads: tuple[bool, bool], members: int, updates: int) -> Reward:
        reward = Reward(layout.modelled, layout.actions, members, model.width, model.discrete)
        reward.step, reward.reads = layout.step, torch.tensor(reads)
        masked = reward.masked(inputs)
        reward.terms.fit(masked[ordinary], training.rewards[ordinary], units, layout.columns)
        scale = float(rms(training.rewards - reward.terms(masked)))
        reward.network.scale.fill_(scale if scale > exact else 0)

        def loss(rows: Tensor) -> Tensor:
            return smooth_l1_loss(reward(inputs[rows]) / scale, training.rewards[rows] / scale)

        _train(reward.network, loss, members, len(inputs), updates if scale > exact else 0)
        return reward.requires_grad_(False)

    def error(reads: tuple[bool, bool]) -> float:
        missed = rms(testing.rewards - fitted(reads, 1, updates // 4)(unseen[None]))
        return (float(missed) + exact) * (_BOTH if all(reads) else 1)

    choices = [(False, True), (True, False), (True, True)] if going.any() else [(True, False)]
    model.reward = fitted(min(choices, key=error), model.members, updates)


def _fit_ending(model: Ensemble, log: Batch, updates: int) -> None:
    """Endings are rare, so a quarter of each batch is drawn from them and weighted back."""
    steps = model.layout.steps(log)
    inputs, ended = model.transitions_of(steps), steps.terminated.float()
    endings, extra = steps.terminated.nonzero()[:, 0], _BATCH // 4
    weights = 1 / (1 + ended * extra / (_BATCH - extra) / ended.mean())

    def loss(rows: Tensor) -> Tensor:
        rows[:, :extra] = endings[torch.randint(len(endings), (model.members, extra))]
        logits = model.ending_logit(inputs[rows])
        return binary_cross_entropy_with_logits(logits, ended[rows], weights[rows])

    model.end.scale.fill_(_LOGIT if len(endings) else 0)
    _train(model.end, loss, model.members, len(steps), updates if len(endings) else 0)


def _train(
    network: nn.Module, loss: Callable[[Tensor], Tensor], members: int, count: int, updates: int
) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.05, fused=True)

    @CpuGraphed
    def step(rate: Tensor) -> None:
        step_at(optimizer, loss(torch.randint(count, (members, _BATCH))), rate)

    for update in range(updates):
        step(_RATE * min((update + 1) / 50, 1 - update / updates))
