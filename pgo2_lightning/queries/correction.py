"""Lessons where states never recur: one cautious step of policy improvement on the queries."""

import torch
from torch import Tensor

from pgo2_lightning.networks.concave import ActionObjective
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.evidence import Evidence
from pgo2_lightning.queries.lessons import Answers, Lessons
from pgo2_lightning.queries.support import state_distances
from pgo2_lightning.queries.surprise import Inputs, SurpriseModel
from pgo2_lightning.solvers.box import projected_gradient

FEWEST_QUERIES = 8
MOST_QUERIES = 400  # the latest; the cost grows with the cube
_NEWS = 1.25  # times the log's own surprise; below it, the log is the better witness
_CAUTION = 1.0  # standard deviations taken off each predicted gain
_REACH = 0.8  # in standard deviations of the state: beyond it a lesson fades
_LOG_ROWS, _CHECK_ROWS, _CHUNK = 2048, 512, 256
_MOVED = 0.01


def surprises(offline: ConcavePolicy, batch: Batch) -> Tensor:
    """r + γV(s′) − Q(s, a) under the offline critic."""
    following = Answers.of(offline, batch.next_states).values
    with torch.no_grad():
        q = offline.network.objective(offline.network.encode(batch.states)).q
        expected = q(batch.actions[:, None])[:, 0, 0]
    return offline.units.value.backup(batch.rewards, following, batch.terminated) - expected


def usual_surprise(offline: ConcavePolicy, log: Batch) -> tuple[Tensor, Tensor]:
    """Its spread and its mean on the log. An optimistic value makes the mean negative."""
    return torch.std_mean(surprises(offline, log[:: len(log) // 512 + 1]), correction=0)


class Correction:
    """Learns how each action's worth differs from what the offline policy believed."""

    def __init__(
        self,
        offline: ConcavePolicy,
        queries: Batch,
        log: Batch,
        spread: bool,
        outside: bool = False,
    ) -> None:
        """`outside` says that most of the queries lie outside the log."""
        self.offline = offline
        self.queries = queries = queries[-MOST_QUERIES:]
        self.reach = _REACH if spread else 1e-3
        with torch.no_grad():
            psi = offline.network.psi(offline.network.encode(log.states[:: len(log) // 256 + 1]))
            # Where Ψ cannot tell the log's states apart, its rounding must not pass for distance.
            floor = 1e-3 * float(psi.norm(dim=-1).mean()) + 1e-9
            self._psi_unit = max(float(torch.cdist(psi, psi).mean()) + 1e-9, floor)
            here = _Place(self, queries.states)
            inputs = Inputs(*(x[:, 0] for x in here.inputs(queries.actions[:, None])))
        # The pull stands in for ignorance of far actions, so it is part of what was believed.
        found = surprises(offline, queries)
        targets = found.double() - inputs.claims[:, 1]
        self.model = SurpriseModel(inputs, targets, action_terms=True)
        null = SurpriseModel(inputs, targets, action_terms=False)
        self.evidence = Evidence.of(self.model, null, offline.units.value.scale)
        usual, level = usual_surprise(offline, log)
        news = (found - level).abs() / usual
        if self.evidence.doubt is None and news.square().mean().sqrt() < _NEWS:
            doubt = "the queries surprise the critic no more than the log's own rows do"
            self.evidence = self.evidence._replace(doubt=doubt)
        # Outside the log a few wild errors of the critic pass for news. Later queries may still
        # follow such a lesson, which tests it, but the policy is not taught it.
        self._doubt = self.evidence.doubt
        if self._doubt is None and outside and news.median() < _NEWS:
            self._doubt = (
                "most queries surprise the critic no more than the log's own rows do, and outside "
                "the log the rest may be its own errors"
            )

    @torch.no_grad()
    def improve(self, states: Tensor) -> tuple[Answers, Tensor]:
        """The corrected answers, and each one's step from the offline action."""
        here = _Place(self, states)
        stay = here.current.actions[:, None]
        nearness = (
            -((state_distances(states, self.queries.states).amin(1) / self.reach) ** 4)
        ).exp()
        if self.offline.units.discrete:
            candidates = self.offline.network.every_action().expand(len(states), -1, -1)
        else:
            shares = torch.linspace(0, 1, 17, device=states.device)[:, None]
            candidates = stay + shares * (self._summit(here) - stay)
        worth, staying = here.worth(candidates), here.worth(stay)
        doubt = self.model.difference_spread(here.inputs(candidates), here.inputs(stay))
        best = (worth - staying - _CAUTION * doubt).argmax(1)
        rows = torch.arange(len(states), device=states.device)
        if self.offline.units.discrete:
            nearness = nearness.round()
        step = nearness[:, None] * (candidates[rows, best] - stay[:, 0])
        values = here.current.values + nearness * worth[rows, best].float()
        return Answers(states, stay[:, 0] + step, values), step

    def lessons(self, log: Batch, generator: torch.Generator) -> Lessons:
        visited = self.queries.states
        copies = visited.repeat_interleave(_LOG_ROWS // 4 // len(visited) + 1, dim=0)
        around = copies + self.reach / 3 * torch.randn(copies.shape, generator=generator).to(copies)
        logged = log.sample(_CHECK_ROWS + _LOG_ROWS, generator).states
        parts = [self.improve(part) for part in torch.cat([logged, visited, around]).split(_CHUNK)]
        answers = Answers(*map(torch.cat, zip(*(part[0] for part in parts), strict=True)))
        moved = torch.cat([part[1] for part in parts]).abs().amax(1) > _MOVED
        for_check = torch.arange(len(moved), device=moved.device) < _CHECK_ROWS
        return Lessons(
            taught=answers.take(moved & ~for_check),
            held=answers.take(~moved & ~for_check),
            check=answers.take(for_check),
            doubt=self._doubt,
            figures=self.evidence.figures,
        )

    def _summit(self, here: "_Place") -> Tensor:
        """The best action by the posterior mean, no farther out than the queries have tried."""
        tried = self.model.inputs.offset.float()
        stay = here.current.actions[:, None]
        low = (stay + tried.amin(0).clamp(max=0)).clamp(min=-1)
        high = (stay + tried.amax(0).clamp(min=0)).clamp(max=1)

        @torch.enable_grad()
        def ascend(actions: Tensor) -> tuple[Tensor, Tensor]:
            actions = actions.detach().requires_grad_()
            worth = here.worth(actions)
            return worth.detach(), torch.autograd.grad(worth.sum(), actions)[0]

        starts = torch.cat([stay, stay + tried[self.model.targets.argmax()]], dim=1)
        found = projected_gradient(ascend, starts, 8, low, high)
        return found.action[torch.arange(len(stay)), found.value.argmax(1)][:, None]


class _Place:
    """A batch of states, with what the offline policy believes there."""

    def __init__(self, correction: Correction, states: Tensor) -> None:
        network = correction.offline.network
        features = network.encode(states)
        self.correction = correction
        self.current = Answers.of(correction.offline, states)
        self.objective: ActionObjective = network.objective(features)
        flat = states.flatten(1)
        self.state = flat[:, None].double() / flat.shape[1] ** 0.5
        self.psi = network.psi(features)[:, None].double() / correction._psi_unit

    def inputs(self, actions: Tensor) -> Inputs:
        stay = self.current.actions[:, None]
        advantage = self.objective.q(actions)[..., 0] - self.current.values[:, None]
        pull = self.objective.bonus(actions) - self.objective.bonus(stay)
        claims = torch.stack([advantage, pull], dim=-1)
        return Inputs(self.state, self.psi, (actions - stay).double(), claims.double())

    def worth(self, actions: Tensor) -> Tensor:
        """Each action's corrected value, less the offline policy's value of the state."""
        inputs = self.inputs(actions)
        return inputs.claims.sum(-1) + self.correction.model.mean(inputs)
