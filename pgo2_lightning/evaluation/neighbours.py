"""Any point as a convex combination of the logged points nearest to it."""

import torch
from torch import Tensor

_GROUP = 128  # queries that share one shortlist, on average
_SHORTLIST = 2000
_CHUNK = 4096
# What a neighbour's distance costs, against missing the query. At 0 the combination reproduces
# linear functions wherever it can; far above 1 it is inverse-distance weighting.
_LOCALITY = 0.05
_ACTIVE_SET_ROUNDS = 3


def nearest(points: Tensor, queries: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Each query's `count` nearest points, by place and nearest first.

    Approximate in a large pool, where queries that lie together search one shortlist.
    """
    count = min(count, len(points))
    centres = queries[torch.randperm(len(queries), generator=generator)[: _centre_count(queries)]]
    groups = torch.cat([torch.cdist(chunk, centres).argmin(1) for chunk in queries.split(_CHUNK)])
    places = torch.empty(len(queries), count, dtype=torch.int64)
    norms = points.square().sum(1)
    members_of = groups.argsort(stable=True).split(groups.bincount(minlength=len(centres)).tolist())
    for centre, members in zip(centres, members_of, strict=True):
        apart = torch.addmv(norms, points, centre, alpha=-2)
        shortlist = apart.topk(min(_SHORTLIST, len(points)), largest=False, sorted=False).indices
        near = points[shortlist] - centre
        for chunk in members.split(_CHUNK):
            apart = torch.addmm(near.square().sum(1), queries[chunk] - centre, near.T, alpha=-2)
            places[chunk] = shortlist[apart.topk(count, largest=False).indices]
    return places


def _centre_count(queries: Tensor) -> int:
    return max(len(queries) // _GROUP, 500)


def convex_weights(points: Tensor, queries: Tensor, places: Tensor) -> Tensor:
    """Weights ≥ 0 that sum to 1, and whose mean of the neighbours lies near the query."""
    pairs = zip(places.split(_CHUNK), queries.split(_CHUNK), strict=True)
    return torch.cat([_weights((points[p] - q[:, None]).double()) for p, q in pairs])


def _weights(offsets: Tensor) -> Tensor:
    gram = offsets @ offsets.mT
    squares = gram.diagonal(dim1=1, dim2=2)
    penalty = torch.diag_embed(_LOCALITY * squares + 1e-20)
    kept = torch.ones_like(squares)
    for _ in range(_ACTIVE_SET_ROUNDS):
        system = gram * (kept[:, :, None] * kept[:, None]) + penalty
        weights = torch.linalg.solve(system, kept).clamp(min=0)
        kept = (weights > 0).double()
    return weights / weights.sum(1, keepdim=True)
