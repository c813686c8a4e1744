"""PLOFF's pseudometric, and the distance from any state and action to the log under it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.evaluation.neighbours import nearest
from pgo2_lightning.losses.pseudometric import phi_loss, psi_loss
from pgo2_lightning.networks.ensemble import Network
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise, stream

_ROWS_AT_ONCE, _CELLS_AT_ONCE = 8192, 2**22


class Pseudometric(nn.Module):
    """Equation 2 with ordinary networks. Rewards are scaled to span 1."""

    def __init__(self, setup: Setup, reward_scale: float) -> None:
        super().__init__()
        self.given, units, size = setup, setup.units, setup.model.embedding_size
        self.phi = Network(units.state_shape, setup.model, size, action_size=units.action_size)
        self.psi = self.phi.another_head(size)
        rewards = [*setup.spec.reward_range, *[0.0] * setup.spec.terminates]
        self.reward_range = reward_scale * float(np.ptp(rewards)) or 1.0

    def losses(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """The absorbing state lies at the origin, and counts as much as the terminal rows do."""
        config, units = self.given.metric, self.given.units
        gamma = self.given.algo.gamma if config.gamma is None else config.gamma
        features = self.phi.encoder(batch.states)
        with torch.no_grad():
            actions = torch.eye(units.action_size, device=features.device)
            if not units.discrete:
                actions = 2 * noise.uniform(config.sampled_actions, units.action_size) - 1
            sampled = self.phi.head(features, actions.expand(len(batch), -1, -1))[0]
            after = self.psi(self.phi.encoder(batch.next_states))[0] * ~batch.terminated[:, None]
        parts = self.phi.head(features, batch.actions)[0], self.psi(features)[0], sampled, after
        phi, psi, sampled, after, rewards = (
            torch.cat([part, torch.zeros_like(part[:1])])
            for part in (*parts, batch.rewards / self.reward_range)
        )
        shares = torch.cat([torch.ones_like(batch.rewards), batch.terminated.sum()[None]])
        weights = shares[:, None] * shares / shares.sum().square()
        return phi_loss(phi, rewards, after, gamma, weights), psi_loss(psi, sampled, weights)


class _Table(NamedTuple):
    phi: Tensor  # of each row: the log's, then the queries
    here: Tensor  # each row's state's nearest logged rows
    after: Tensor  # and its next state's


class Neighbours:
    """Made once the metric is frozen, from which a resumed run makes the same again."""

    @torch.no_grad()
    def __init__(self, metric: Pseudometric, given: Setup) -> None:
        self.metric = metric
        log, self.count = given.log, given.algo.ploff.neighbours
        size = min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // given.units.mean.numel() + 1)
        # Within an episode, a next state is the next row's state.
        ends = np.union1d(np.flatnonzero(log.terminated | log.truncated), [len(log) - 1])
        phi, psi, last = [], [], []
        for rows in np.array_split(np.arange(len(log)), len(log) // size + 1):
            batch = Batch.of(log, given.units, rows)
            features = metric.phi.encoder(batch.states)
            phi.append(metric.phi.head(features, batch.actions)[0])
            psi.append(metric.psi(features)[0].cpu())
            last.append(self._psi(batch.next_states[torch.from_numpy(np.isin(rows, ends))]))
        self.psi = torch.cat(psi)
        places = nearest(self.psi, torch.cat(psi + last), self.count, stream(given.seed, "nearest"))
        here = places[: len(log)].int()
        after = here.roll(-1, 0)
        after[ends] = places[len(log) :].int()
        device = given.units.mean.device
        self.table = _Table(torch.cat(phi), here.to(device), after.to(device))

    @torch.no_grad()
    def include(self, asked: Batch) -> None:
        """One at a time, so that the last bits do not depend on where a run was resumed."""
        for row in range(len(self.table.phi) - len(self.psi), len(asked)):
            query = asked[row : row + 1]
            phi = self.metric.phi(query.states, query.actions)[0]
            distances = torch.cdist(
                self._psi(torch.cat([query.states, query.next_states])), self.psi
            )
            places = distances.topk(self.table.here.shape[1], largest=False).indices
            parts = phi, *places.to(self.table.here).split(1)
            self.table = _Table(*map(torch.cat, zip(self.table, parts, strict=True)))

    def distance(self, batch: Batch, actions: Tensor, after: bool) -> Tensor:
        """From n actions at each state or next state, (B, n, A), to the log and the queries."""
        table = self.table
        phi = self.metric.phi(batch.next_states if after else batch.states, actions)[0]
        near = table.phi[(table.after if after else table.here)[batch.rows]]
        near = torch.cat([near, table.phi[len(self.psi) :].expand(len(batch), -1, -1)], 1)
        with torch.no_grad():
            best = torch.cdist(phi, near, compute_mode="donot_use_mm_for_euclid_dist").argmin(-1)
        return torch.linalg.vector_norm(phi - near.take_along_dim(best[..., None], 1), dim=-1)

    def _psi(self, states: Tensor) -> Tensor:
        return self.metric.psi(self.metric.phi.encoder(states))[0].cpu()
