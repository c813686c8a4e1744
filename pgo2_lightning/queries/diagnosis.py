"""What a corrected model says of the system, in the user's column names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.networks import rms
from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.evaluation.modelled import roll_out
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.acceptance import STUDENT, Diagnosis
from pgo2_lightning.queries.correction import Corrected
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.support import Support

_VISIBLE = 0.02  # in typical steps, or in the rewards' spread: anything less is no change
_WILD = 6.0  # times the other queries' errors
_MOST_OUTLIERS = 0.1  # of the queries; more outliers than that show something unmodelled
_NUDGE = 0.05
MOST_FINDINGS = 8


class Names(NamedTuple):
    observations: Sequence[str]
    actions: Sequence[str]  # of each column, or of each discrete action

    @classmethod
    def of(cls, log: Transitions, units: Units) -> "Names":
        columns = Columns.named(
            units.state_shape, log.observation_names, log.action_names, units.space
        )
        actions: Sequence[str] = columns.action_names
        if isinstance(space := units.space, DiscreteActions):
            actions = [f"{actions[0]}={space.start + index}" for index in range(space.count)]
        if coded := log.codebook.action_values:
            names = log.codebook.action_columns
            actions = [",".join(map("{}={}".format, names, values)) for values in coded]
        return cls(columns.observation_names, actions)


def without_outliers(
    fit: Callable[[Batch], Corrected], queries: Batch
) -> tuple[Corrected, list[int]]:
    """The model as the sound queries correct it, and the suspects' places."""
    corrected = fit(queries)
    cells = _outliers(corrected)
    cells = pad(cells, (0, 0, len(queries) - len(cells), 0))
    wild, span = cells.any(1), corrected.layout.lags + 1
    numbers, readings, rewards = (
        rows.nonzero()[:, 0].tolist() for rows in (wild, cells[:, :-1].any(1), cells[:, -1])
    )
    most = min(_MOST_OUTLIERS * len(queries) + span + 1, len(queries) - 1)
    if len(rewards) > most:
        corrected.misfit = max(corrected.misfit, 1.0)
        return corrected, rewards
    if not numbers or len(numbers) > most:
        return corrected, []
    # A wrong reading also spoils the next queries, which begin with it or have it as history.
    suspects = [n for n in numbers if not any(0 < n - other <= span for other in readings)]
    return fit(queries[(~wild).nonzero()[:, 0]]), suspects


def _outliers(corrected: Corrected) -> Tensor:
    """Whether each column of each query lies beyond what the others, or the log, would allow."""
    left, model = corrected.left.abs(), corrected.model
    typical = left.quantile(0.75, 0, interpolation="lower")
    limit = (_WILD * typical).maximum(2 * corrected.held_out.abs().amax(0)).clamp(min=10 * _VISIBLE)
    blind = corrected.steps.age[:, None] < model.layout.lags
    return left > limit + blind * _WILD * pad(model.unaided, (0, 1))


def diagnose(corrected: Corrected, logged: Simulator, units: Units, names: Names) -> Diagnosis:
    """Whether it has changed is unknown if the new steps follow no rule, old or new."""
    found = findings(corrected, changed_columns(corrected, logged), units, names)
    found += changed_endings(corrected)
    unexplained = corrected.distrust >= 1 and corrected.misfit > corrected.model.misfit.max()
    return Diagnosis(bool(found) or (None if unexplained else False), found)


def as_far_as_known(
    found: Diagnosis, corrected: Corrected, logged: Simulator, support: Support
) -> Diagnosis:
    """Outside the log, a distrusted model's own errors cannot be told from a change."""
    if logged.distrust < 1:
        return found
    states = corrected.steps.contexts[:, : corrected.layout.states].to(support.states.device)
    if 2 * sum(support.covers(state[None]) for state in states) >= len(states):
        return found
    return replace(found, changed=None, findings=[])


def changed_columns(corrected: Corrected, logged: Simulator) -> Tensor:
    """Where the correction is larger than the log's model would be wrong by; the reward is last."""
    model, steps = corrected.model, corrected.steps
    spread = corrected.held_out.square().mean(0)
    faults = torch.cat([2 * model.misfit.square(), spread[-1:] / 4])
    faults = faults + (corrected.left.square().quantile(0.75, 0) - 2 * spread).relu()
    bends = torch.cat([model.nonlinear, model.reward.network.scale / corrected.unit]).square()
    allowed = spread / 4 + 4 * (faults + corrected.errors.var(0, correction=0).mean(0))
    allowed = allowed + bends * logged.novelty(steps.contexts, steps.actions).mean() + _VISIBLE**2
    allowed = allowed + model.misfit.max() ** 2  # one column's faults reach the others
    # A quartile, so that a few collisions are no change.
    return corrected.fitted.median(0).values.square().quantile(0.75, 0) > allowed


def findings(corrected: Corrected, changed: Tensor, units: Units, names: Names) -> list[str]:
    """Effects that have changed, the largest first; then what they leave unexplained."""
    layout = corrected.layout
    columns = [names.observations[column] for column in layout.columns]
    causes = [*names.actions, *columns]
    old, new = (_effects(corrected, model) for model in (corrected.model, corrected))
    shift = (new - old).mean(2)
    sure = shift.mean(1).abs() > STUDENT * shift.std(1).nan_to_num() + _VISIBLE
    sizes = shift.mean(1).abs() * (sure & changed[:-1])
    sizes, found = sizes * (sizes > sizes.max() / 4), []
    for place in sizes.flatten().argsort(descending=True)[: int((sizes > 0).sum())].tolist():
        cause, column = divmod(place, layout.modelled)
        before, after = old[cause, :, :, column], new[cause, :, :, column]
        if rms(before) > sizes[cause, column] / 10:
            share = float(((before * after).sum(1) / before.square().sum(1)).median())
            found.append(f"{causes[cause]} has {share:.2f} of its old effect on {columns[column]}.")
        else:
            way = "raises" if shift[cause, :, column].mean() > 0 else "lowers"
            found.append(f"{causes[cause]} now {way} {columns[column]}, and did not before.")
    scales = torch.cat([layout.step * units.spread[layout.columns], torch.tensor([corrected.unit])])
    for column in changed.nonzero()[:, 0].tolist():
        if column < layout.modelled and sure[:, column].any():
            continue
        fitted = corrected.fitted.median(0).values[:, column] * scales[column]
        name = f"The next {columns[column]}" if column < layout.modelled else "The reward"
        mean, size = float(fitted.mean()), float(rms(fitted))
        if abs(mean) > size / 2:
            way = "higher" if mean > 0 else "lower"
            found.append(f"{name} is about {abs(mean):.3g} {way} than the log would predict.")
        else:
            found.append(f"{name} differs from what the log would predict by about {size:.3g}.")
    return found[:MOST_FINDINGS]


def changed_endings(corrected: Corrected) -> list[str]:
    """One unexpected ending may be a wrong entry; two are a finding."""
    errors = corrected.ending_errors.mean(0)
    ways = {"ended an episode": errors > 0.5, "did not end an episode": errors < -0.5}
    return [
        f"{int(which.sum())} queries {way}, against what the log would predict."
        for way, which in ways.items()
        if which.sum() > 1
    ]


def _effects(corrected: Corrected, model: Simulator | Ensemble) -> Tensor:
    """(causes, members, queries, columns): the slope of the next change in each action and state.

    An action is moved at every lag, so that a late effect counts.
    """
    layout, each = corrected.layout, corrected.model.each
    contexts, actions = each(corrected.steps.contexts), each(corrected.steps.actions)
    pushes = torch.eye(layout.actions)
    if corrected.model.discrete:  # against the mean action
        pushes = pushes - pushes.mean(0)
    past = pad(pushes, (layout.modelled, 0)).repeat(1, layout.lags)
    moves = torch.block_diag(past, layout.expansion).roll(layout.states, 1)
    pushes = pad(pushes, (0, 0, 0, layout.modelled))
    change = model.change
    slopes = [
        change(contexts + move, actions + push) - change(contexts - move, actions - push)
        for move, push in zip(_NUDGE * moves, _NUDGE * pushes, strict=True)
    ]
    return torch.stack(slopes) / (2 * _NUDGE)


@torch.no_grad()
def cost_of_queries(corrected: Corrected, act: Act) -> float:
    """What that policy would have earned from the same starts with the same luck, less theirs."""
    steps = corrected.asked
    first = torch.cat([torch.tensor([True]), steps.age[1:] == 0])
    episode = first.cumsum(0) - 1
    place = torch.arange(len(steps)) - first.nonzero()[episode, 0]
    noises = torch.zeros(int(place.max()) + 1, int(first.sum()), corrected.layout.modelled + 1)
    taken = torch.zeros_like(noises[..., 0])
    noises[place, episode], taken[place, episode] = corrected.left, 1
    starts = corrected.model.each(steps.contexts[first])
    rollout = roll_out(corrected, act, starts, noises[:, None, :, :-1])
    rewards = rollout.rewards + corrected.unit * noises[..., -1]
    return float(rollout.total(rewards * taken).sum(1).mean() - steps.rewards.sum())
