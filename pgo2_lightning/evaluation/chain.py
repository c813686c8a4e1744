"""The Markov chain over a log's rows that stands in for a policy acting on the real system."""

import warnings

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.evaluation.neighbours import convex_weights, nearest

_NEIGHBOURS = 16
_PROBES = 2000
_SLACK = 2.0  # times the distance within which 99 logged pairs in 100 have another
_MOST_SWEEPS = 3000
_NEGLIGIBLE = 1e-3  # of an episode's weight


class Chain:
    """From each row, on to the logged rows around the pair that the policy would try next.

    Points are (state, action) pairs. Each *query*, which is a row's successor or a start, is a
    convex combination of the log's distinct pairs, its *nodes*. Rows with the same pair share
    their node equally, so where every query is in the log this is the log's own finite MDP.
    """

    def __init__(
        self,
        logged: Tensor,
        following: Tensor,
        starts: Tensor,
        discounts: Tensor,
        generator: torch.Generator,
    ) -> None:
        self.discounts = discounts  # γ for each row, or 0 where it ends its episode
        self.queries = torch.cat([following, starts])
        self.rows = len(logged)
        everything = torch.cat([logged, self.queries]) + 0.0  # −0 becomes 0
        keys = everything.numpy().view(f"V{4 * logged.shape[1]}").ravel()
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        in_log = first < self.rows
        self.nodes = logged[first[in_log]]
        node = torch.from_numpy(np.where(in_log, in_log.cumsum() - 1, -1)[kind])
        self.node_of_row, matched = node[: self.rows], node[self.rows :]
        self.counts = self.node_of_row.bincount()

        needed = torch.cat([discounts > 0, torch.ones(len(starts), dtype=torch.bool)])
        exact = (needed & (matched >= 0)).nonzero()[:, 0]
        loose = (needed & (matched < 0)).nonzero()[:, 0]
        self.outside = torch.zeros(len(self.queries), dtype=torch.bool)
        edges = [(exact, matched[exact], torch.ones(len(exact), dtype=torch.float64))]
        if len(loose):
            found = nearest(self.nodes, self.queries[loose], _NEIGHBOURS, generator)
            weights = convex_weights(self.nodes, self.queries[loose], found.places)
            used = weights > 0
            edges.append((loose[:, None].expand_as(used)[used], found.places[used], weights[used]))
            self.outside[loose] = found.distances[:, 0] > _SLACK * self._spacing(generator)
        self.sources, self.targets, self.weights = map(torch.cat, zip(*edges, strict=True))
        shape = (len(self.queries), len(self.nodes))
        self._blend = _sparse(self.sources, self.targets, self.weights, shape)
        self._spread = _sparse(self.targets, self.sources, self.weights, shape[::-1])

    def _spacing(self, generator: torch.Generator) -> float:
        probes = self.node_of_row[torch.randint(self.rows, (_PROBES,), generator=generator)]
        distances = nearest(self.nodes, self.nodes[probes], 2, generator).distances[:, -1]
        return float((distances * (self.counts[probes] == 1)).quantile(0.99))

    def blend(self, of_rows: Tensor) -> Tensor:
        """A quantity known at the rows, at each query."""
        return self._blend @ (self.node_of_row.bincount(of_rows) / self.counts)

    def spread(self, of_queries: Tensor) -> Tensor:
        """Weight on the queries, passed on to the rows. The transpose of `blend`."""
        return (self._spread @ of_queries / self.counts)[self.node_of_row]

    def query_weights(self, visits: Tensor) -> Tensor:
        starts = len(self.queries) - self.rows
        return torch.cat([self.discounts * visits, visits.new_full((starts,), 1 / starts)])

    def visits(self, inside_only: bool = False) -> Tensor:
        """Each row's discounted number of visits in an episode, or until it leaves the log."""
        passes = ~self.outside if inside_only else torch.ones_like(self.outside)
        weights = self.query_weights(torch.zeros_like(self.discounts))
        step = self.spread(weights * passes)
        onward, total, kept = self.discounts * passes[: self.rows], step.clone(), 0.0
        weights.zero_()
        for _ in range(_MOST_SWEEPS):
            before = float(step.sum())
            if before < _NEGLIGIBLE:
                break
            weights[: self.rows] = onward * step
            step = self.spread(weights)
            total += step
            kept = float(step.sum()) / before
        return total + step * kept / (1 - kept)

    def action_values(self, rewards: Tensor, sweeps: int) -> Tensor:
        """Q at each row, by fitted Q iteration."""
        values = rewards
        for _ in range(min(sweeps, _MOST_SWEEPS)):
            values = rewards + self.discounts * self.blend(values)[: self.rows]
        return values


def _sparse(rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR is "in beta"
        entries = torch.stack([rows, columns]), values, shape
        return torch.sparse_coo_tensor(*entries, check_invariants=False).to_sparse_csr()
