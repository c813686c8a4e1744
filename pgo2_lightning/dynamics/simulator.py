"""The ensemble as something to act in. Tensors are (members, rows, columns)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import stream

# How far beyond all that was seen a state, and a reward, may go: as shares of their ranges.
_STATE_MARGIN, _REWARD_MARGIN = 0.1, 0.02
# An error of this many typical steps costs one spread. The cost is quadratic, up to a knee.
_TOLERATED, _KNEE = 0.1, 5.0
_GOOD_FIT, MOST_DISTRUST = 0.03, 100.0  # in typical steps; in spreads for a squared step
_CLEARANCE, _LEAST_CLEARANCE = 3.0, 0.25  # in the noise of one step; in typical steps
_AT_STOP = 1e-3  # of the rows
_SELDOM, _TOO_GOOD = 0.01, 0.2  # of the rows; the cost of a spread beyond them, for each distrust
_LANDMARKS, _LENGTHSCALE = 1024, 1.5  # logged rows that stand for the rest; standard deviations
_CACHED = 128  # rows whose distances to those fit in a core's cache


Act = Callable[[Tensor], Tensor]  # from a batch of contexts to actions, in the networks' units


class Outcome(NamedTuple):
    reward: Tensor  # in the user's units
    ending: Tensor  # the chance of termination


class Simulator:
    """Each member is one hypothesis about the system. A subclass corrects them."""

    def __init__(self, model: Ensemble, log: Batch, queries: Batch, rules: Rules) -> None:
        self.model, self.layout, seen = model, model.layout, log + queries
        self.rules, self.wide = rules, model.layout.deepened(rules.lags)  # which policies act in
        self.misfit = float(model.misfit.max())
        self.anchor: Act | None = None  # a policy that did well on the logged system
        self._action_spread = log.actions.std(0, correction=0).clamp(min=0.1)
        # How much of a reward may be wrong far from the data, in the spread of the log's.
        self.unsure_reward = float(model.reward.network.scale / model.reward_spread)
        self.unsure_correction = 0.0  # likewise, a lengthscale away. Its error grows without bound.
        self._nonlinear = float(model.nonlinear.square().mean())
        places = self.places(seen.states, seen.actions)
        shuffled = places[torch.randperm(len(log), generator=stream(0, "landmarks"))]
        logged, others = shuffled.tensor_split([min(_LANDMARKS, len(log) // 2 + 1)])
        self._landmarks = torch.cat([logged, places[len(log) :]])
        gaps = torch.cdist(others[:_LANDMARKS], logged).amin(1)
        self._spacing = gaps.quantile(0.9) if len(gaps) else 0.0
        states = self.layout.read(torch.cat([seen.states, seen.next_states[~seen.terminated]]))
        self._known, ends = _widened(states, _STATE_MARGIN), _widened(states, 0)
        # A column that often sits at its extreme has a stop there, such as a top speed.
        at_stop = (states[:, None] == ends).sum(0) > max(_AT_STOP * len(states), 10)
        # A rollout must be able to pass a limit, or the limit would always seem to hold.
        limits = self.layout.read(rules.bounds).nan_to_num(posinf=0, neginf=0)
        widest = _widened(torch.cat([self._known, limits]), _STATE_MARGIN)
        widest = widest.where(self.layout.read(rules.bounds).isfinite(), self._known)
        self._stops = torch.where(at_stop & (ends[0] < ends[1]), ends, widest)
        moves = self.layout.step[:, None] * self.layout.expansion
        self._step = moves.norm(dim=0).clamp(min=1e-3)
        self._margin = _CLEARANCE * (model.residuals[:, :-1] @ moves).square().mean(0).sqrt()
        self.rewards = _widened(seen.rewards, _REWARD_MARGIN)
        best = seen.rewards.topk(round(_SELDOM * len(seen)) + 1).values
        # A best reward that recurs, as at a goal, is no edge.
        self._seldom_earned = torch.inf if (best == best[0]).sum() > 10 else best[-1]

    @property
    def distrust(self) -> float:
        """0 for a model that fits, and rising with its measured error."""
        return min(max(self.misfit / _GOOD_FIT - 1, 0) ** 2, MOST_DISTRUST)

    def places(self, contexts: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.layout.read(contexts), actions / self._action_spread], -1)

    def change(self, contexts: Tensor, actions: Tensor) -> Tensor:
        """Expected, in typical steps."""
        return self.model.change(contexts, actions)

    def outcome(self, transitions: Tensor) -> Outcome:
        return Outcome(self.model.reward(transitions), self.model.ending(transitions))

    def noise(self, generator: torch.Generator, *shape: int) -> Tensor:
        """Errors that the model made on held-out rows, drawn again."""
        pool = self.model.residuals[:, :-1]
        return pool[torch.randint(len(pool), shape, generator=generator)]

    def penalty(self, contexts: Tensor, actions: Tensor, expected: Tensor) -> Tensor:
        """What a step's likely error costs, in the spread of the log's rewards (as in MOPO).

        Members that share a linear path agree too well far from the data. There the whole of the
        networks' part counts as error. A model that is distrusted also charges for leaving the path
        that the anchor would have taken on the logged system.
        """
        with torch.no_grad():
            other = self.change(contexts.roll(1, 0), actions.roll(1, 0)).roll(-1, 0)
            squared = ((expected - other).square().mean(-1) / 2 - _TOLERATED**2).relu()
        squared = squared + self._beyond(contexts, expected).square().mean(-1)
        far = torch.zeros_like(squared)
        if self._nonlinear or self.unsure_reward or self.unsure_correction:
            far = self.remoteness(contexts, actions)
        novelty = 1 - (-far).exp()
        squared = squared + self._nonlinear * novelty
        penalty = _KNEE * (squared / _TOLERATED**2 / _KNEE).log1p() + self.unsure_reward * novelty
        penalty = penalty + self.unsure_correction * far
        if self.anchor is None:
            return penalty
        anchored = self.anchor(contexts.flatten(0, 1)).view_as(actions)
        departure = (expected - self.model.change(contexts, anchored)).square().mean(-1)
        return penalty + self.distrust * departure

    def admitted(self, contexts: Tensor, outputs: Tensor) -> Tensor:
        return self.rules.admitted(outputs, self.wide.last_actions(contexts))

    def excess(self, contexts: Tensor, clearance: float = 0.0) -> Tensor:
        """Typical steps beyond the nearest limit on an observation; below 0 inside them all.

        A `clearance` of 1 keeps room for the system's noise.
        """
        states, (low, high) = contexts[..., : self.layout.states], self.rules.bounds
        beyond = (states - high).maximum(low - states) + clearance * self._margin
        return (beyond / self._step + clearance * _LEAST_CLEARANCE).amax(-1)

    def too_good(self, outcome: Outcome) -> Tensor:
        """What a distrusted model is charged for promising a reward that was seldom earned.

        Whatever wrote the log may have stopped short for a reason that the log does not show.
        """
        excess = (outcome.reward - self._seldom_earned).relu() / self.model.reward_spread
        return _TOO_GOOD * self.distrust * excess * (1 - outcome.ending.detach())

    def novelty(self, contexts: Tensor, actions: Tensor) -> Tensor:
        """From 0 among the rows that were seen, to 1 far from all of them."""
        return 1 - (-self.remoteness(contexts, actions)).exp()

    def remoteness(self, contexts: Tensor, actions: Tensor) -> Tensor:
        """The squared distance, in lengthscales, beyond the rows that were seen."""
        places, marks = self.places(contexts, actions), self._landmarks
        sizes, parts = marks.square().sum(1), places.detach().flatten(0, -2).split(_CACHED)
        nearest = torch.cat([sizes.addmm(p, marks.T, alpha=-2).min(1).indices for p in parts])
        gaps = (places - marks[nearest].view_as(places)).norm(dim=-1)
        return ((gaps - self._spacing).relu() / _LENGTHSCALE) ** 2

    def bounded(self, contexts: Tensor, changes: Tensor) -> Tensor:
        """Those changes, cut short at a stop, or at the edge of what is known."""
        return changes.clamp(*self._room(self._stops, contexts))

    def saturated(self, contexts: Tensor, changes: Tensor) -> Tensor:
        low, high = self._room(self._stops, contexts)
        return (changes <= low + 1e-3) | (changes >= high - 1e-3)

    def _beyond(self, contexts: Tensor, changes: Tensor) -> Tensor:
        """How far those changes would pass the edge of what is known."""
        return changes - changes.clamp(*self._room(self._known, contexts))

    def _room(self, bounds: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        states, step = self.layout.read(contexts), self.layout.step
        return (bounds[0] - states) / step, (bounds[1] - states) / step


def _widened(values: Tensor, margin: float) -> Tensor:
    low, high = values.aminmax(dim=0)
    return torch.stack([low - margin * (high - low), high + margin * (high - low)])
