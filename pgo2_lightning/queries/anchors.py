"""Equation 3 over the log: which (logged state, greedy action) can this state best imitate?"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.seeding import stream
from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.solvers.greedy import greedy
from pgo2_lightning.solvers.matching import match_enumerated, match_in_box

_CHUNK = 4096
_PROBE_ACTIONS = 64
_SENTINELS = 128


class AnchorMatch(NamedTuple):
    distance: float
    row: int  # of the log
    action: list[float]  # in the networks' units
    lower_bound: float  # on the distance, over the shortlisted anchors only


class AnchorIndex:
    """Shortlists anchors from cached embeddings, then solves for those with today's weights.

    Each rank caches one shard. The shortlist and the answer are those of a single rank.
    """

    def __init__(
        self,
        network: PGO2Network,
        states: Tensor,
        config: OnlineConfig,
        solver: SolverConfig,
        seed: int,
    ) -> None:
        self.network = network
        self.states = states
        self.config = config
        self.solver = solver
        self.rank, self.rank_count = 0, 1
        self.rebuilds = 0
        # The cache is a function of these weights, so they are all that a checkpoint needs.
        self.cached_network = copy.deepcopy(network)
        self._cache: Tensor | None = None
        generator = stream(seed, "anchors")
        self.rows = _distinct_rows(states, config.anchors, generator).to(states.device)
        self._probes = network.uniform_actions(_PROBE_ACTIONS, generator)[0]

    def shard(self, rank: int, rank_count: int) -> None:
        self.rank, self.rank_count, self._cache = rank, rank_count, None

    @torch.no_grad()
    def embed(self, network: PGO2Network, rows: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """Φ(s, a) at each row's greedy action a, and that action."""
        features = network.encode(self.states[rows])
        best = greedy(
            network.objective(features), iterations, self.solver.method, self.solver.tolerance
        )
        return network.phi(features)(best.action[:, None])[:, 0], best.action

    def refresh(self) -> float:
        """Measure how far the cache has drifted, and drop it if that is too far."""
        sentinels, iterations = self.rows[:_SENTINELS], self.solver.train_iterations
        then = self.embed(self.cached_network, sentinels, iterations)[0]
        now = self.embed(self.network, sentinels, iterations)[0]
        moved = torch.linalg.vector_norm(now - then, dim=-1).mean()
        drift = float(ranks.mean(moved / (torch.cdist(now, now).median() + 1e-12)))
        if drift > self.config.anchor_drift:
            self.cached_network.load_state_dict(self.network.state_dict())
            self._cache = None
            self.rebuilds += 1
        return drift

    @torch.no_grad()
    def search(
        self, state: Tensor, allowed: Tensor | None, low: Tensor | float, high: Tensor | float
    ) -> AnchorMatch:
        """Over the `allowed` one-hot actions if they are discrete, else between the bounds."""
        features = self.network.encode(state)
        phi = self.network.phi(features)
        if allowed is not None:
            rows = self._shortlist(phi(allowed[None])[0])
            anchors = self.embed(self.network, rows, self.solver.iterations)[0]
            match = match_enumerated(phi, anchors, allowed)
        else:
            own = greedy(self.network.objective(features), self.solver.iterations).action
            spread = low + (self._probes + 1) / 2 * (high - low)
            probes = torch.cat([own.clamp(min=low).clamp(max=high), spread])
            probed = phi(probes[None])[0]
            rows = self._shortlist(probed)
            anchors, theirs = self.embed(self.network, rows, self.solver.iterations)
            nearest_probe = probes[torch.cdist(anchors, probed).argmin(1)]
            starts = torch.stack([theirs, own.expand_as(theirs), nearest_probe], dim=1)
            match = match_in_box(phi, anchors, starts, self.solver.iterations, low, high)
        best = match.distance.argmin()
        answer = AnchorMatch(
            float(match.distance[best]),
            int(rows[best]),
            match.action[best].tolist(),
            float(match.lower_bound.min()),
        )
        # Devices may round differently, and every rank must record the same query.
        return ranks.gather(answer)[0]

    def _shortlist(self, probed: Tensor) -> Tensor:
        """The rows, over all shards, whose cached embeddings lie nearest to any probe's."""
        mine = self.rows[self.rank :: self.rank_count]
        if self._cache is None:
            iterations = self.solver.train_iterations
            parts = [self.embed(self.cached_network, p, iterations)[0] for p in mine.split(_CHUNK)]
            self._cache = torch.cat(parts)
        # Centring keeps the matrix-product form of the distance accurate.
        centre = probed.mean(0)
        distances = torch.cdist(self._cache - centre, probed - centre).amin(1)
        nearest = distances.topk(min(self.config.shortlist, len(mine)), largest=False)
        found = list(zip(nearest.values.tolist(), mine[nearest.indices].tolist(), strict=True))
        if self.rank_count > 1:
            found = [pair for shard in ranks.gather(found) for pair in shard]
        rows = sorted(row for _, row in sorted(found)[: self.config.shortlist])
        return torch.tensor(rows, device=mine.device)


def _distinct_rows(states: Tensor, limit: int | None, generator: torch.Generator) -> Tensor:
    """Up to `limit` rows with distinct states, in random order."""
    rows = torch.randperm(len(states), generator=generator)[: limit and 4 * limit]
    flat = states[rows.to(states.device)].flatten(1).cpu().numpy()
    first = np.unique(flat, axis=0, return_index=True)[1]
    return rows[np.sort(first)[:limit]]
