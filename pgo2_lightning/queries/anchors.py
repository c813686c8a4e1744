"""Equation 3 over the log: which (logged state, greedy action) can this state best imitate?"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.queries.anchor_cells import AnchorCells, nearest_to
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.seeding import stream
from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.solvers.greedy import greedy
from pgo2_lightning.solvers.matching import descend, match_enumerated, match_in_box

_CHUNK = 2048
_PROBE_ACTIONS, _PROBES_FOR_GUESSES = 512, 64
_OVERSHOOT = 1.3  # so that many probes lie on a bound, as the best action often does
_MOST_EMBEDDED, _LIKELIEST = 32_768, 2048
_LONGLIST = 8  # times the shortlist


class AnchorMatch(NamedTuple):
    distance: float
    row: int  # of the log
    action: list[float]  # in the networks' units
    lower_bound: float  # on the distance, over the shortlisted anchors only


class AnchorIndex:
    """Shortlists anchors by their embeddings, and solves for those. Each rank searches one shard.

    In a large shard the embeddings are guessed, and the likeliest are then worked out.
    """

    def __init__(
        self,
        network: PGO2Network,
        states: Tensor,
        config: OnlineConfig,
        solver: SolverConfig,
        seed: int,
    ) -> None:
        self.network, self.states, self.config, self.solver = network, states, config, solver
        generator = stream(seed, "anchors")
        self.rows = _distinct_rows(states, config.anchors, generator).to(states.device)
        probes = network.uniform_actions(_PROBE_ACTIONS, generator)[0]
        self._probes = (_OVERSHOOT * probes).clamp(-1, 1)
        self.shard(0, 1)

    def shard(self, rank: int, rank_count: int) -> None:
        self.mine, self.rank_count = self.rows[rank::rank_count], rank_count
        self._cells: AnchorCells | None = None
        self.forget()

    def forget(self) -> None:
        """The weights have changed."""
        self._embeddings: Tensor | None = None

    def embeddings(self) -> Tensor:
        if self._embeddings is None and len(self.mine) <= _MOST_EMBEDDED:
            self._embeddings = self._embed_roughly(self.mine)
        elif self._embeddings is None:
            self._cells = self._cells or AnchorCells(self.states, self.mine)
            self._embeddings = self._cells.guesses(self._embed_roughly)
        return self._embeddings

    @torch.no_grad()
    def embed(self, rows: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """Φ(s, a) at each row's greedy action a, and that action."""
        network, solver = self.network, self.solver
        features = network.encode(self.states[rows])
        best = greedy(network.objective(features), iterations, solver.method, solver.tolerance)
        return network.phi(features)(best.action[:, None])[:, 0], best.action

    @torch.no_grad()
    def search(
        self, state: Tensor, allowed: Tensor | None, low: Tensor | float, high: Tensor | float
    ) -> AnchorMatch:
        """Over the `allowed` one-hot actions if they are discrete, else between the bounds."""
        features = self.network.encode(state)
        phi = self.network.phi(features)
        if allowed is not None:
            rows = self._nearest(phi(allowed[None])[0], self.config.shortlist)
            anchors = self.embed(rows, self.solver.iterations)[0]
            match = match_enumerated(phi, anchors, allowed)
        else:
            few = self.solver.train_iterations
            own = greedy(self.network.objective(features), few).action
            spread = low + (self._probes + 1) / 2 * (high - low)
            probes = torch.cat([own.clamp(min=low).clamp(max=high), spread])
            probed = phi(probes[None])[0]
            rows = self._nearest(probed, _LONGLIST * self.config.shortlist)
            anchors, theirs = self.embed(rows, self.solver.iterations)
            # Probes lie far apart in many dimensions, so a few steps from the nearest rank again.
            nearest_probe = probes[torch.cdist(anchors, probed).argmin(1), None]
            rough = descend(phi, anchors, nearest_probe, few, low, high)
            kept = rough.value[:, 0].topk(min(self.config.shortlist, len(rows))).indices
            starts = torch.stack([theirs, own.expand_as(theirs), rough.action[:, 0]], dim=1)
            rows, iterations = rows[kept], self.solver.iterations
            match = match_in_box(phi, anchors[kept], starts[kept], iterations, low, high)
        best = match.distance.argmin()
        answer = AnchorMatch(
            float(match.distance[best]),
            int(rows[best]),
            match.action[best].tolist(),
            float(match.lower_bound.min()),
        )
        # Devices may round differently, and every rank must record the same query.
        return ranks.gather(answer)[0]

    def _nearest(self, probed: Tensor, count: int) -> Tensor:
        """The rows, over all shards, whose embeddings lie nearest to any probe's."""
        rows, embeddings = self.mine, self.embeddings()
        if self._cells is not None:
            some = probed if self.network.discrete else probed[:_PROBES_FOR_GUESSES]
            rows = self._cells.likeliest(embeddings, some, _LIKELIEST)
            embeddings = self._embed_roughly(rows)
        distances, places = nearest_to(probed, embeddings, count)
        found = list(zip(distances.tolist(), rows[places].tolist(), strict=True))
        if self.rank_count > 1:
            found = [pair for shard in ranks.gather(found) for pair in shard]
        return rows.new_tensor(sorted(row for _, row in sorted(found)[:count]))

    def _embed_roughly(self, rows: Tensor) -> Tensor:
        iterations = self.solver.train_iterations
        return torch.cat([self.embed(part, iterations)[0] for part in rows.split(_CHUNK)])


def _distinct_rows(states: Tensor, limit: int | None, generator: torch.Generator) -> Tensor:
    """Up to `limit` rows with distinct states, in random order."""
    rows = torch.randperm(len(states), generator=generator)[: limit and 4 * limit]
    # Sorting a million whole rows would take seconds, so each is hashed to one number.
    bits = states.flatten(1).cpu().numpy().view(np.uint32)
    weights = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", bits, 2 * weights + 1)
    first = np.unique(hashes[rows.numpy()], return_index=True)[1]
    return rows[np.sort(first)[:limit]]
