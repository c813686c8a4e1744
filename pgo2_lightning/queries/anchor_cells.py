"""A guess at every anchor's embedding, from a few: one affine map for each cell of the states."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_SPLITS, _SMALLEST_CELL, _FITTED = 8, 128, 64
_MOST_DIRECTIONS, _GLANCE = 32, 256
_RIDGE = 1e-3
_ROUGH_PROBES, _AFTER_ROUGH, _SCANNED, _STRIDE = 8, 32_768, 8192, 16


class AnchorCells:
    """Cells hold equally many rows, and come from median splits along the widest direction.

    They depend on the states alone. An update moves the metric too far for any embedding to be
    kept, so the maps are fitted again after each.
    """

    def __init__(self, states: Tensor, rows: Tensor) -> None:
        """`rows` come in random order, so the first of each cell are a fair sample."""
        points = states.flatten(1).index_select(0, rows)
        if points.shape[1] > _MOST_DIRECTIONS:
            sample = points[: 8 * _GLANCE]
            directions = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh
            points = points @ directions[:_MOST_DIRECTIONS].T
        splits = min(_MOST_SPLITS, max(len(rows) // _SMALLEST_CELL, 1).bit_length() - 1)
        padded = -(-len(rows) // 2**splits) * 2**splits  # so a few rows stand twice
        places = (torch.arange(padded, device=rows.device) % len(rows))[None]
        space = points.new_empty(padded, points.shape[1])

        def gather(places: Tensor) -> Tensor:
            torch.index_select(points, 0, places.flatten(), out=space)
            return space.view(*places.shape, -1)

        for _ in range(splits):
            members = gather(places)
            sample = members[:, :_GLANCE] - members[:, :_GLANCE].mean(1, keepdim=True)
            along = (torch.linalg.eigh(sample.mT @ sample)[1][..., -1:].mT @ members.mT)[:, 0]
            size = places.shape[1] // 2
            lower = along.topk(size, largest=False, sorted=False).indices
            lower = torch.zeros_like(along, dtype=torch.bool).scatter_(1, lower, True)
            places = torch.cat([places[half].view(-1, size) for half in (lower, ~lower)])
        self.rows, self.offsets = rows[places], gather(places)
        self.offsets -= self.offsets[:, :_FITTED].mean(1, keepdim=True)
        sample = self.offsets[:, :_FITTED]
        gram = sample.mT @ sample
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += _RIDGE * diagonal.mean(1, keepdim=True) + 1e-20
        self.regression = torch.linalg.solve(gram, sample.mT)

    def guesses(self, embed: Callable[[Tensor], Tensor]) -> Tensor:
        """As (cells, embedding, rows of a cell), so that a scan runs along the rows."""
        known = embed(self.rows[:, :_FITTED].flatten()).unflatten(0, (len(self.rows), -1))
        means = known.mean(1, keepdim=True)
        return torch.baddbmm(means.mT, (self.regression @ (known - means)).mT, self.offsets.mT)

    def likeliest(self, guesses: Tensor, probed: Tensor, count: int) -> Tensor:
        """The rows whose guesses lie nearest to any probe. A few probes first thin them out."""
        few, centre = _spread_out(probed, _ROUGH_PROBES), probed.mean(0)
        few, parts = few - centre, []
        for part in guesses.split(max(_SCANNED // guesses.shape[-1], 1)):
            part = part - centre[:, None]
            apart = few.square().sum(1, keepdim=True).sub(few @ part, alpha=2)
            parts.append(apart.amin(1) + part.square_().sum(1))
        scores = torch.cat(parts)
        # Every so-manyth score gives the cut-off, far sooner than ranking them all.
        sample = scores.flatten()[::_STRIDE]
        cut_off = sample.kthvalue(min(_AFTER_ROUGH // _STRIDE, len(sample))).values
        cell, place = (scores <= cut_off).nonzero(as_tuple=True)
        nearest = nearest_to(probed, guesses[cell, :, place], count)[1]
        return self.rows[cell[nearest], place[nearest]].unique()


def nearest_to(probed: Tensor, embeddings: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distances and the places of the embeddings that lie nearest to any probe."""
    # Centring keeps the matrix-product form of the distance accurate.
    centre = probed.mean(0)
    distances = torch.cdist(embeddings - centre, probed - centre).amin(1)
    return distances.topk(min(count, len(distances)), largest=False)


def _spread_out(points: Tensor, count: int) -> Tensor:
    """The first, and then each time the farthest from those chosen."""
    chosen = [0]
    while len(chosen) < min(count, len(points)):
        chosen.append(int(torch.cdist(points[chosen], points).amin(0).argmax()))
    return points[chosen]
