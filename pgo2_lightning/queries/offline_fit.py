"""The end of the offline phase: train in the model, and never ship what is worse than the log."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy, mse_loss

from pgo2_lightning import ranks
from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.dynamics.networks import step_at
from pgo2_lightning.dynamics.simulator import MOST_DISTRUST
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import discounted_returns
from pgo2_lightning.queries.final_fit import Run
from pgo2_lightning.queries.model_fit import ModelFit, trials_in
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.table_values import actions_of, values_under
from pgo2_lightning.seeding import stream

# The least misfit at which an untrusted model is taken. Any less lets a policy through walls.
_ROUGH = 0.18
_CLONE_STEPS, _CLONE_ROWS, _CLONE_RATE = 1000, 256, 3e-3
_CLONE_PULL = 1e3  # beside which Q has no say

Report = dict[str, Any]


def improve_offline(
    modelling: Modelling, policy: ConcavePolicy, run: Run
) -> tuple[ConcavePolicy, Report]:
    """The best of that policy, one trained in the model, and the log's clone; and a report."""
    if (model := modelling.model) is None:
        return policy, {}
    report: Report = model.errors | {"improved": False, "gain": None}
    if modelling.has_ensemble:
        return _weighed_in_ensemble(modelling, policy, run, report), report
    return _weighed_in_table(modelling, policy, report), report


def _weighed_in_ensemble(
    modelling: Modelling, policy: ConcavePolicy, run: Run, report: Report
) -> ConcavePolicy:
    """Neither has yet run on the system, so half the usual margin will do."""
    simulator, steps, log = modelling.simulator(), modelling.policy_steps, modelling.log
    trusted, lags = simulator.distrust < 1, simulator.layout.lags
    trials = trials_in(simulator, simulator.wide.steps(modelling.rows), modelling.seed)

    if simulator.distrust < MOST_DISTRUST or modelling.limits.on_observations:
        own = copy.copy(simulator)  # which the fit may give an anchor
        own.misfit = own.misfit if trusted else max(own.misfit, _ROUGH)
        run(fit := ModelFit(own, modelling, policy, policy, steps))
        compared = fit.trials.compare(fit.policy, policy)
        better = compared.passes(0.5) and fit.policy.is_finite()
        report |= {"improved": better, "gain": compared.gain._asdict()}
        if modelling.limits.on_observations:
            report["breaches"] = compared.breaches if better else compared.old_breaches
        policy = fit.policy if better else policy
        earned = compared.old_return + better * compared.gain.value
    else:
        earned = ranks.gather(float(trials.of_policy(policy).returns.mean()))[0]

    lasting = (1 - log.terminated.mean()) ** np.arange(len(trials.noises))
    below = bool(earned < log.rewards.mean() * lasting.sum())
    report |= {"below_log": below and trusted, "cloned": False}
    if below:
        if trials.compare(clone := clone_of(modelling, policy), policy).passes(0 if trusted else 1):
            report |= {"below_log": True, "cloned": True, "improved": False}
            return clone
    elif trusted and lags and not modelling.history:
        run(fit := ModelFit(simulator, modelling, policy, policy, steps // 2 + 1, lags))
        report["history_gain"] = fit.trials.compare(fit.policy, policy).gain._asdict()
    return policy


def _weighed_in_table(modelling: Modelling, policy: ConcavePolicy, report: Report) -> ConcavePolicy:
    table, log, units = modelling.table, modelling.log, modelling.units
    assert table is not None
    starts, gamma = episode_starts(log), units.value.gamma

    def value(policy: ConcavePolicy) -> float:
        values = values_under(table, actions_of(policy, table.states), gamma)
        return float(values[table.row_states[starts]].mean())

    own, logged = value(policy), float(discounted_returns(log, gamma)[starts].mean())
    below = own < logged - 0.01 * units.value.scale
    clone = clone_of(modelling, policy) if below else None
    cloned = clone is not None and value(clone) > own
    report |= {"below_log": below, "cloned": cloned}
    return clone if clone is not None and cloned else policy


def clone_of(modelling: Modelling, policy: ConcavePolicy) -> ConcavePolicy:
    """That policy with μ fitted to the log's actions, and held to μ."""
    clone, rows = copy.deepcopy(policy).cpu(), modelling.rows
    states = rows.states
    if clone.lags:
        states = modelling.ensemble.layout.deepened(clone.lags).steps(rows).contexts
    optimizer = torch.optim.Adam(clone.prior_parameters(), fused=True)
    loss = cross_entropy if clone.units.discrete else mse_loss
    steps, generator = min(_CLONE_STEPS, len(rows) // 10 + 100), stream(modelling.seed, "clone")
    batches = torch.randint(len(rows), (steps, _CLONE_ROWS), generator=generator)
    for step, batch in enumerate(batches):
        missed = loss(clone.prior_outputs(states[batch]), rows.actions[batch])
        step_at(optimizer, missed, _CLONE_RATE * (1 - step / steps))
    clone.network.pull.fill_(_CLONE_PULL)
    return clone
