"""The model of the log, corrected by what the queries measured.

Each member gets one posterior draw of how the system differs from it, so that the members agree
where queries were made and still differ elsewhere. For a change of state f,

    f′(x, a) = f(x, a) + J(x, a)·v·φ(x, a) + w·φ(x, a) + c·f(x, a)

where J is f's Jacobian in the action, present and past. The v terms say that an actuator does
something else, and hold far from the queries. The reward is corrected likewise, with its gradient
in J's place: its peak has moved.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.networks import directional, rms
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.dynamics.simulator import Outcome, Simulator
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.regression import Draw, Problem, draw

MOST_QUERIES = 400  # the latest
_MOST_CELLS = 2 * 10**8
_WAVES = 24  # random Fourier features, which stand for an RBF kernel
_FINEST = 2e-3  # in typical steps, or in the reward's spread: no reading is taken as more exact
# Log odds that a term is needed. Offsets and gains are the commonest changes, and a change of an
# actuator is likelier than one that touches a single column.
_LIKELY, _POSSIBLE, _RARE, _PER_OUTPUT = -1.0, -4.5, -7.0, -1.0
_VARIED = 0.02  # standard deviations
_RESTING = 0.05  # typical steps
_LOCAL = 0.25  # the share of a reward's correction that may not hold far from the queries
_SAME_PLACE = 0.3  # standard deviations, within which a query's ending counts

Embedding = Callable[[Tensor, Tensor], Tensor]  # of (contexts, actions): the kernel's space


class Corrected(Simulator):
    def __init__(
        self,
        model: Ensemble,
        rules: Rules,
        log: Batch,
        queries: Batch,
        generator: torch.Generator,
        embed: Embedding | None = None,
    ) -> None:
        super().__init__(model, log, queries, rules)
        self.steps = steps = model.layout.steps(queries)[-MOST_QUERIES:]
        self.numbers: list[int] = queries.rows[-MOST_QUERIES:].tolist()  # of those queries
        self.asked, units = self.wide.steps(queries)[-MOST_QUERIES:], rules.units
        self._embed, self.unit = embed or self.places, units.value.reward_spread
        self._mean_reward = log.rewards.mean()
        self._zero = torch.zeros(units.action_size)
        if not units.discrete:  # so that one weight can say "a share of its old effect"
            self._zero = units.action(self._zero).clamp(-1, 1)
        size = self._embed(steps.contexts, steps.actions).shape[-1]
        self._waves = _Waves(model.members, size, generator)
        self._reward_waves = _Waves(
            model.members, self.layout.modelled + len(self._zero), generator
        )
        self.of_changes, changes = self._fit_changes(generator)
        self.of_rewards, rewards = self._fit_rewards(generator)
        # For each query and each column, with the reward last and in its spread:
        self.errors = torch.cat([changes, rewards], 1).mT  # of each member, uncorrected
        self.fitted = torch.cat([self.of_changes.fitted, self.of_rewards.fitted], 1).mT
        self.left = (self.errors - self.fitted).median(0).values
        self.held_out = torch.cat([model.residuals[:, :-1], model.residuals[:, -1:] / self.unit], 1)
        moved = rms(self.of_rewards.fitted.median(0).values)
        self.unsure_correction = _LOCAL * float(moved)
        self.misfit = max(self.misfit, self._unexplained())
        self._places = model.transitions_of(steps)
        expected = model.ending(model.each(self._places))
        self.ending_errors = steps.terminated.float() - expected
        self._endings_differ = bool(self.ending_errors.abs().amax() > 0.5)

    def change(self, contexts: Tensor, actions: Tensor) -> Tensor:
        contexts = self.layout.cut(contexts)
        terms, weights = self._terms(contexts, actions), self.of_changes
        shifts = self._actuator_terms(terms, contexts) @ weights.shared.view(
            len(terms), 1, -1, actions.shape[-1]
        )
        plain, shifted = directional(self._change, *self._joined(contexts, actions, shifts))
        own = weights.own[..., 1:].mT
        return shifted + weights.own[:, None, :, 0] * plain + self._with_past(terms, contexts) @ own

    def outcome(self, transitions: Tensor) -> Outcome:
        weights = self.of_rewards
        plain, shifted = directional(self.model.reward, transitions, weights.shared[:, None])
        terms = self._reward_terms(transitions, plain)
        reward = shifted + self.unit * (terms @ weights.own.mT)[..., 0]
        ending = self.model.ending(transitions)
        if self._endings_differ:
            apart = torch.cdist(transitions, self.model.each(self._places)) / _SAME_PLACE
            near = (-apart.square() / 2).exp()
            shift = (near @ self.ending_errors[..., None])[..., 0] / (near.sum(-1) + 0.5)
            ending = (ending + shift).clamp(0, 1)
        return Outcome(reward, ending)

    def _unexplained(self) -> float:
        """How far the queries still miss, beyond the log's own errors: as through a new delay."""
        known = self.steps.age >= self.layout.lags
        if not known.any():
            return 0.0
        left, held_out = (
            errors[:, :-1].abs().quantile(0.9, 0, interpolation="lower")
            for errors in (self.left[known], self.held_out)
        )
        step = self.steps.changes[known].abs().median(0).values.clamp(min=1)
        return float(((left - 2 * held_out) / step).max()) / 2

    def _fit_changes(self, generator: torch.Generator) -> tuple[Draw, Tensor]:
        model, steps, layout = self.model, self.steps, self.layout
        contexts, actions = model.each(steps.contexts), model.each(steps.actions)
        terms, plain = self._terms(contexts, actions), model.change(contexts, actions)
        slots = torch.eye((layout.lags + 1) * layout.actions).view(
            -1, layout.lags + 1, 1, layout.actions
        )
        slopes = [
            directional(
                self._change,
                *self._joined(contexts, actions, slot.expand(len(plain), -1, len(steps), -1)),
            )[1]
            - plain
            for slot in slots
        ]
        jacobian = torch.stack(slopes).unflatten(0, (layout.lags + 1, -1))
        shared = torch.einsum("lamnd,mlnf->mdnfa", jacobian, self._actuator_terms(terms, contexts))
        common = self._with_past(terms, contexts)[:, None].expand(-1, layout.modelled, -1, -1)
        noise = _noise(model.residuals[:, :-1])
        noise = torch.where(steps.age[:, None] < layout.lags, 3 * model.unaided + noise, noise)
        # A stop hides what pushes against it. A column that merely rests there hides nothing.
        pushed = (steps.changes - plain.mean(0)).abs() > _RESTING
        hidden = steps.terminated[:, None] | self.saturated(steps.contexts, steps.changes) & pushed
        noise = torch.where(hidden, 1e6, noise)
        errors = torch.where(hidden, 0.0, steps.changes - plain).mT
        own = torch.cat([plain.mT[..., None], common], -1)
        bends = terms.shape[-1] - layout.actions - 1 - layout.modelled - _WAVES
        odds = _odds(
            (layout.actions, _POSSIBLE),
            (bends, _RARE),
            (1, _LIKELY),
            (layout.modelled, _POSSIBLE),
            (_WAVES, _RARE),
        )
        # A column that the queries did not vary could only stand in for an offset.
        varied = layout.read(steps.contexts).std(0, correction=0) / _VARIED
        odds[-layout.modelled - _WAVES : -_WAVES] += 2 * varied.clamp(1e-3, 1).log()
        by_actuator = odds[:, None].repeat(1, layout.actions).fill_diagonal_(_LIKELY).flatten()
        by_output = torch.cat([_odds((1, _LIKELY), (layout.history, _RARE)), odds]) + _PER_OUTPUT
        problem = Problem(own, shared.flatten(-2), by_output, by_actuator, errors, noise.T)
        found = draw(problem, generator)
        return found._replace(fitted=found.fitted * ~hidden.T), errors

    def _fit_rewards(self, generator: torch.Generator) -> tuple[Draw, Tensor]:
        rows = self.model.each(self.model.transitions_of(self.steps))
        with torch.enable_grad():
            plain = self.model.reward(rows := rows.clone().requires_grad_())
            gradient = torch.autograd.grad(plain.sum(), rows)[0] / self.unit
        own = self._reward_terms(rows.detach(), plain.detach())[:, None]
        errors = (self.steps.rewards - plain.detach())[:, None] / self.unit
        errors = errors * (self.rules.formula is None)
        noise = _noise(self.model.residuals[:, -1:] / self.unit)
        others = own.shape[-1] - 2 - _WAVES
        odds = _odds((1, _POSSIBLE), (1, _LIKELY), (others, _POSSIBLE), (_WAVES, _RARE))
        moved = _odds((rows.shape[-1], _POSSIBLE))
        problem = Problem(own, gradient[:, None], odds, moved, errors, noise)
        return _upright(problem, generator), errors

    def _terms(self, contexts: Tensor, actions: Tensor) -> Tensor:
        """φ: terms of the action, 1, the state, and the waves."""
        states, waves = self.layout.read(contexts), self._waves(self._embed(contexts, actions))
        one = torch.ones_like(states[..., :1])
        return torch.cat([self._action_terms(actions), one, states, waves], -1)

    def _action_terms(self, actions: Tensor) -> Tensor:
        if self.model.discrete:
            return actions
        return torch.cat([actions - self._zero, actions.abs(), actions * actions.abs()], -1)

    def _with_past(self, terms: Tensor, contexts: Tensor) -> Tensor:
        return torch.cat([contexts[..., self.layout.states :], terms], -1)

    def _actuator_terms(self, terms: Tensor, contexts: Tensor) -> Tensor:
        """φ with each earlier action in this one's place, as (members, lags + 1, rows, terms)."""
        if not self.layout.lags:
            return terms[:, None]
        past = self._action_terms(self._history(contexts)[..., self.layout.modelled :])
        rest = terms[:, None, :, past.shape[-1] :].expand(-1, self.layout.lags, -1, -1)
        return torch.cat([terms[:, None], torch.cat([past.transpose(1, 2), rest], -1)], 1)

    def _history(self, contexts: Tensor) -> Tensor:
        return contexts[..., self.layout.states :].unflatten(-1, (self.layout.lags, -1))

    def _joined(self, contexts: Tensor, actions: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """The model's inputs as one row, and shifts of the actions as a direction among them."""
        pad, layout = torch.nn.functional.pad, self.layout
        if self.model.discrete:
            shifts = shifts - shifts.mean(-1, keepdim=True)
        past = pad(shifts[:, 1:].transpose(1, 2), (layout.modelled, 0)).flatten(2)
        direction = pad(torch.cat([past, shifts[:, 0]], -1), (layout.states, 0))
        return torch.cat([contexts, actions], -1), direction

    def _change(self, joined: Tensor) -> Tensor:
        return self.model.change(*joined.tensor_split([-self.layout.actions], -1))

    def _reward_terms(self, transitions: Tensor, rewards: Tensor) -> Tensor:
        place = transitions[..., self.layout.modelled :]
        own = (rewards[..., None] - self._mean_reward) / self.unit
        parts = own, torch.ones_like(own), place, place.square(), self._reward_waves(place)
        return torch.cat(parts, -1)


def by_pseudometric(policy: ConcavePolicy, log: Batch) -> Embedding:
    """Φ(s, a), in units of its spread on the log."""
    network = copy.deepcopy(policy.network).cpu().requires_grad_(False)

    def phi(contexts: Tensor, actions: Tensor) -> Tensor:
        features = network.encode(contexts[..., : log.states.shape[1]].flatten(0, -2))
        return network.phi(features)(actions.flatten(0, -2)[:, None]).view(*actions.shape[:-1], -1)

    some = log[:: len(log) // 1024 + 1]
    unit = phi(some.states, some.actions).var(0).mean().sqrt() + 1e-9
    return lambda contexts, actions: phi(contexts, actions) / unit


def too_wide(model: Ensemble, queries: int) -> bool:
    """Whether the actuators' terms would take gigabytes."""
    columns, actions = model.layout.modelled, model.layout.actions
    terms = actions * (3 * actions + 1 + columns + _WAVES)
    return model.members * columns * min(queries, MOST_QUERIES) * terms > _MOST_CELLS


class _Waves:
    """Each member has its own. The lengthscale is the root of the number of columns."""

    def __init__(self, members: int, size: int, generator: torch.Generator) -> None:
        self.frequencies = torch.randn(members, size, _WAVES, generator=generator) / size**0.5
        self.phases = 2 * torch.pi * torch.rand(members, 1, _WAVES, generator=generator)

    def __call__(self, places: Tensor) -> Tensor:
        return torch.baddbmm(self.phases, places, self.frequencies).cos()


def _upright(problem: Problem, generator: torch.Generator) -> Draw:
    """A draw in which at most one member reverses the first term, the old reward.

    Queries that walk from the old peak to a new one are also fitted by the old reward upside down,
    which promises ever more in every direction. If the members all took that, or all refused it,
    they would agree on what the queries do not say.
    """
    found, old = draw(problem, generator), problem.own[..., 0]
    if not len(inverted := (found.own[:, 0, 0] < -1).nonzero()[1:, 0]):
        return found
    odds = problem.own_odds.index_fill(0, torch.tensor(0), -torch.inf)
    again = draw(problem._replace(own_odds=odds, targets=problem.targets + old), generator)
    again.own[..., 0] = -1
    for part, other in zip(found, again._replace(fitted=again.fitted - old), strict=True):
        part[inverted] = other[inverted]
    return found


def _odds(*runs: tuple[int, float]) -> Tensor:
    return torch.tensor([odds for count, odds in runs for _ in range(count)])


def _noise(residuals: Tensor) -> Tensor:
    return (1.5 * residuals.abs().median(0).values).clamp(min=_FINEST)
