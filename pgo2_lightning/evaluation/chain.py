"""The Markov chain over a log's rows that stands in for a policy acting on the real system."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pgo2_lightning.evaluation.neighbours import convex_weights, nearest

_NEIGHBOURS = 16
_PROBES = 2000
_SLACK = 2.0  # times the distance within which 99 logged pairs in 100 have another
_SAME_ACTION = 0.1  # a third of the logged actions' deviation, as `FittedQ` scales them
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
        action_size: int,
        generator: torch.Generator,
    ) -> None:
        self.discounts = discounts  # γ for each row, or 0 where it ends its episode
        self.logged = logged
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
        self.exact = len(loose) == 0
        self.outside = torch.zeros(len(self.queries), dtype=torch.bool)
        edges = [(exact, matched[exact], torch.ones(len(exact), dtype=torch.float64))]
        if len(loose):
            places = nearest(self.nodes, self.queries[loose], _NEIGHBOURS, generator)
            weights = convex_weights(self.nodes, self.queries[loose], places)
            used = weights > 0
            edges.append((loose[:, None].expand_as(used)[used], places[used], weights[used]))
            self.outside[loose] = self._far(self.queries[loose], places, action_size, generator)
        sources, targets, shares = map(np.concatenate, zip(*edges, strict=True))
        self._blend = csr_array((shares, (sources, targets)), (len(self.queries), len(self.nodes)))

    def _far(
        self, points: Tensor, places: Tensor, action_size: int, generator: torch.Generator
    ) -> Tensor:
        """Much farther from the log than its own pairs are from each other.

        The action is also judged alone, since in a wide state its share of the distance is lost.
        """

        def gaps(points: Tensor, places: Tensor) -> Tensor:
            whole = (self.nodes[places[:, 0]] - points).norm(dim=1)
            actions = self.nodes[:, -action_size:][places] - points[:, None, -action_size:]
            return torch.stack([whole, actions.norm(dim=2).amin(1)], 1)

        usual = torch.zeros(2)
        if len(self.nodes) > 1:
            probes = self.node_of_row[torch.randint(self.rows, (_PROBES,), generator=generator)]
            others = nearest(self.nodes, self.nodes[probes], _NEIGHBOURS + 1, generator)[:, 1:]
            alone = self.counts[probes, None] == 1
            usual = (gaps(self.nodes[probes], others) * alone).quantile(0.99, dim=0)
        limits = torch.maximum(_SLACK * usual, torch.tensor([0, _SAME_ACTION]))
        return (gaps(points, places) > limits).any(1)

    def blend(self, of_rows: Tensor) -> Tensor:
        """A quantity known at the rows, at each query."""
        of_nodes = self.node_of_row.bincount(of_rows) / self.counts
        return torch.from_numpy(self._blend @ of_nodes.numpy())

    def spread(self, of_queries: Tensor) -> Tensor:
        """Weight on the queries, passed on to the rows. The transpose of `blend`."""
        return (torch.from_numpy(of_queries.numpy() @ self._blend) / self.counts)[self.node_of_row]

    def query_weights(self, visits: Tensor) -> Tensor:
        starts = len(self.queries) - self.rows
        return torch.cat([self.discounts * visits, visits.new_full((starts,), 1 / starts)])

    def visits(self) -> Tensor:
        """Each row's discounted number of visits in an episode."""
        return self._visits(torch.ones_like(self.outside), _NEGLIGIBLE)

    def chance_of_leaving(self, visits: Tensor) -> float:
        """That an episode meets a query far from the log. Each step's delay counts γ less."""
        meetings = float(self.query_weights(visits)[self.outside].sum())
        if meetings < 0.01:
            return meetings
        before_leaving = self._visits(~self.outside, 0.03)
        return min(float(self.query_weights(before_leaving)[self.outside].sum()), 1.0)

    def _visits(self, passes: Tensor, negligible: float) -> Tensor:
        weights = self.query_weights(torch.zeros_like(self.discounts))
        step = self.spread(weights * passes)
        onward, total, kept = self.discounts * passes[: self.rows], step.clone(), 0.0
        weights.zero_()
        for _ in range(_MOST_SWEEPS):
            before = float(step.sum())
            if before < negligible:
                break
            weights[: self.rows] = onward * step
            step = self.spread(weights)
            total += step
            kept = min(float(step.sum()) / before, float(self.discounts.max()))
        # What is left dies away at the last sweep's rate.
        return total + step * kept / (1 - kept)

    def action_values(self, rewards: Tensor, sweeps: int) -> Tensor:
        """Q at each row, by fitted Q iteration."""
        values = rewards
        for _ in range(min(sweeps, _MOST_SWEEPS)):
            values = rewards + self.discounts * self.blend(values)[: self.rows]
        return values
