"""The bias of local averaging, as far as a quadratic Q can show it.

A convex combination of neighbours is spread around its query, as if the system were noisier than
it is. For a known Q the error is exact: Q at the queries less Q at the rows that stand for them,
weighted by visits. A quadratic stands in for Q, and is believed as far as it fits.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.evaluation.chain import Chain

_CHUNK = 4096
_RIDGE = 1e-6
_ROWS_PER_TERM = 5
_MOST_TERMS = 600
# Shares of Q's variance that the quadratic misses: fully believed, and not at all.
_GOOD_FIT, _BAD_FIT = 0.1, 0.3
# Least-squares TD can be near singular. The regression cannot, and so bounds it.
_FARTHEST = 4.0


class Correction(NamedTuple):
    shift: float  # to add to the value
    doubt: float  # to add to the interval on each side


def blur_correction(chain: Chain, rewards: Tensor, visits: Tensor, values: Tensor) -> Correction:
    shares = visits / visits.sum()
    centred = values - shares @ values
    variance = float(shares @ centred.square())
    if chain.exact or variance == 0:
        return Correction(0.0, 0.0)
    size = chain.logged.shape[1]
    pairs = torch.triu_indices(size, size)
    if pairs.shape[1] > min(_MOST_TERMS, int((visits > 0).sum()) / _ROWS_PER_TERM):
        pairs = torch.arange(size).expand(2, size)
    centre = shares @ chain.logged.double()

    def terms(points: Tensor) -> Tensor:
        x = points.double() - centre
        return torch.cat([x.new_ones(len(x), 1), x, x[:, pairs[0]] * x[:, pairs[1]]], 1)

    count = 1 + size + pairs.shape[1]
    gram, onward = torch.zeros(2, count, count, dtype=torch.float64)
    moments = torch.zeros(count, 2, dtype=torch.float64)
    for rows in (shares > 1e-9).nonzero()[:, 0].split(_CHUNK):
        here = terms(chain.logged[rows])
        weighted = here.T * shares[rows]
        gram += weighted @ here
        onward += weighted @ (chain.discounts[rows, None] * terms(chain.queries[rows]))
        moments += weighted @ torch.stack([rewards[rows], centred[rows]], 1)
    starts = chain.queries[chain.rows :]
    at_starts = sum(terms(chunk).sum(0) for chunk in starts.split(_CHUNK)) / len(starts)
    # The first term is the constant, so each matrix's first row is a plain weighted mean.
    blur = at_starts + visits.sum() * (onward[0] - gram[0])
    blur[0] = 0

    ridge = _RIDGE * torch.eye(count, dtype=torch.float64)
    ridge[0, 0] = 0
    regressed = torch.linalg.solve(gram + ridge, moments[:, 1])
    missed = max(1 - float(regressed @ moments[:, 1]) / variance, 0.0)
    rough = float(blur @ regressed)
    # `values` carry the blur themselves. The Bellman equation on the rows does not.
    fine = float(blur @ torch.linalg.solve(gram - onward + ridge, moments[:, 0]))
    belief = float(np.interp(missed, [_GOOD_FIT, _BAD_FIT], [1, 0]))
    shift = belief * float(np.clip(fine, -_FARTHEST * abs(rough), _FARTHEST * abs(rough)))
    return Correction(shift, missed * abs(shift) + (1 - belief) * abs(rough))
