"""Sparse, robust Bayesian regression, by Gibbs sampling with one chain for each member.

    y[d] = own[d]·w[d] + shared[d]·v + noise[d]

All but a few weights are zero. A chain holds a number of slots, each empty or naming one term. A
move empties a slot and refills it in proportion to each term's evidence, with the weights
integrated out. The noise is Student's, so that one wrong entry is outvoted.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

_CHAINS, _SWEEPS = 4, 16
_RESCUES, _STUCK = (8, 12), 20.0  # sweeps; and nats behind the best member
_SLOTS, _MOST_SLOTS = 12, 32  # and two more slots for each output
_SLAB = 1.5  # the standard deviation of a weight that is not zero
_DEGREES = 3  # of the noise
_TRUST = 4  # the log's noise level counts as this many rows


class Problem(NamedTuple):
    own: Tensor  # (members, outputs, rows, terms), with weights for each output
    shared: Tensor  # likewise, with weights that all outputs share
    own_odds: Tensor  # the log of each term's prior odds of being needed
    shared_odds: Tensor
    targets: Tensor  # (members, outputs, rows)
    noise: Tensor  # the standard deviation that the log leads one to expect


class Draw(NamedTuple):
    own: Tensor  # (members, outputs, terms)
    shared: Tensor  # (members, terms)
    fitted: Tensor  # (members, outputs, rows)


def draw(problem: Problem, generator: torch.Generator) -> Draw:
    """One draw from each member's posterior.

    Exact readings make its modes sharp, so several chains run, and one is drawn by its evidence.
    """
    chains, expected = _Chains(problem, generator), problem.noise.double().square()
    # From noise as large as the targets, a chain fits the broad picture first.
    squares = chains.targets.square() / expected
    level = 1 + squares.quantile(0.75, -1, keepdim=True)
    for sweep in range(_SWEEPS):
        trust, level = _noise(squares, level, generator)
        found, log_prior = chains.sweep(trust / level / expected)
        squares = (chains.targets - found.fitted).square() / expected
        level = _noise(squares, level, generator)[1]
        misfit = (_DEGREES + 1) * (squares / level / _DEGREES).log1p() + level.log()
        evidence = (log_prior - misfit.sum((1, 2)) / 2).view(-1, _CHAINS)
        if sweep in _RESCUES:
            sources = _rescued(evidence)
            chains.restart(sources)
            squares, level = squares[sources], level[sources]
    members = torch.arange(len(evidence))
    kept = torch.multinomial(evidence.softmax(1), 1, generator=generator)[:, 0]
    return Draw(*(part[members * _CHAINS + kept].float() for part in found))


def _rescued(evidence: Tensor) -> Tensor:
    """The chain that each is to go on from: its own, or the best of all for a stuck member's worst.

    To copy more freely would make the members agree where the data do not say.
    """
    sources = torch.arange(evidence.numel()).view_as(evidence)
    stuck = (evidence.amax(1) < evidence.max() - _STUCK).nonzero()[:, 0]
    sources[stuck, evidence.argmin(1)[stuck]] = evidence.argmax()
    return sources.flatten()


def _noise(squares: Tensor, level: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each reading's weight, and each output's variance as a multiple of the expected one."""
    for _ in range(3):
        trust = _chi_square(_DEGREES + 1, squares.shape, generator) / (_DEGREES + squares / level)
        misfit = _TRUST + (trust * squares).sum(-1, keepdim=True)
        level = misfit / _chi_square(_TRUST + squares.shape[-1], misfit.shape, generator)
    return trust, level.clamp(min=1)


class _Chains:
    """Terms are numbered: 0 for none, then each output's own, then the shared ones."""

    def __init__(self, problem: Problem, generator: torch.Generator) -> None:
        self.own, self.shared = (part.double().contiguous() for part in problem[:2])
        self.targets = problem.targets.double().repeat_interleave(_CHAINS, 0)
        self.generator = generator
        members, (_, outputs, _, terms) = len(self.targets), self.own.shape
        count = min(_SLOTS + 2 * outputs, _MOST_SLOTS)
        self.slots = torch.zeros(members, count, dtype=torch.int64)
        self.columns = self.targets.new_zeros(members, count, *self.targets.shape[1:])
        odds = torch.cat([problem.own_odds.expand(outputs, terms).flatten(), problem.shared_odds])
        self.odds = pad(odds - math.log(count), (1, 0))

    def sweep(self, precisions: Tensor) -> tuple[Draw, Tensor]:
        """Refill every slot, and draw the weights. Also the log of their prior and Occam factor."""
        members, count = self.slots.shape
        sizes = _products(self.own.square(), self.shared.square(), precisions[:, None])[:, 0]
        weighted = precisions[:, None] * torch.cat([self.columns, self.targets[:, None]], 1)
        products = _products(self.own, self.shared, weighted)
        crossed, moments = products[:, :-1], products[:, -1]
        for slot in range(count):
            self.slots[:, slot], crossed[:, slot] = 0, 0
            lower, explained = self._factored(crossed, moments)
            links = torch.linalg.solve_triangular(lower, crossed, upper=False)
            left = (sizes - links.square().sum(1)).clamp(min=0) + _SLAB**-2
            gain = (moments - (explained.mT @ links)[:, 0]).square() / left
            scores = self.odds + (gain - (left * _SLAB**2).log()) / 2
            scores[:, 1:] = scores.scatter(1, self.slots, -torch.inf)[:, 1:]
            chosen = torch.multinomial(scores.softmax(1), 1, generator=self.generator)
            self.slots[:, slot] = chosen[:, 0]
            self.columns[:, slot] = 0
            if chosen.any():
                self.columns[:, slot] = self._draw_of(chosen, sizes.new_ones(members, 1)).fitted
                weighted = precisions[:, None] * self.columns[:, slot, None]
                crossed[:, slot] = _products(self.own, self.shared, weighted)[:, 0]
        lower, explained = self._factored(crossed, moments)
        explained = explained + torch.randn(explained.shape, generator=self.generator)
        weights = torch.linalg.solve_triangular(lower.mT, explained, upper=True)[..., 0]
        occam = (_SLAB * lower.diagonal(dim1=1, dim2=2)).log() + (weights / _SLAB) ** 2 / 2
        odds = self.odds[self.slots] + math.log(count) * (self.slots > 0)
        return self._draw_of(self.slots, weights), (odds - occam).sum(1)

    def restart(self, sources: Tensor) -> None:
        """Each chain takes the terms of the one named."""
        self.slots = self.slots[sources]
        ones = self.targets.new_ones(len(sources), 1)
        for slot, terms in enumerate(self.slots.split(1, 1)):
            self.columns[:, slot] = self._draw_of(terms, ones).fitted

    def _factored(self, crossed: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
        """L, with LLᵀ the precision of the slots' weights; and L⁻¹Xᵀy."""
        gram = crossed.take_along_dim(self.slots[:, None], 2)
        prior = _SLAB**-2 + 1e-11 * gram.diagonal(dim1=1, dim2=2)
        lower = torch.linalg.cholesky(gram + prior.diag_embed())
        moment = moments.gather(1, self.slots)[..., None]
        return lower, torch.linalg.solve_triangular(lower, moment, upper=False)

    def _draw_of(self, terms: Tensor, weights: Tensor) -> Draw:
        every = weights.new_zeros(len(terms), len(self.odds)).scatter(1, terms, weights)[:, 1:]
        own, shared = every.tensor_split([-self.shared.shape[-1]], 1)
        own = own.unflatten(1, (self.own.shape[1], -1))
        by_member = own.unflatten(0, (-1, _CHAINS)).transpose(1, 2) @ self.own.mT
        common = shared.unflatten(0, (-1, _CHAINS)) @ self.shared.flatten(1, 2).mT
        fitted = by_member.transpose(1, 2).flatten(0, 1) + common.view_as(self.targets)
        return Draw(own, shared, fitted)


def _products(own: Tensor, shared: Tensor, vectors: Tensor) -> Tensor:
    """Of each term with each of (chains, vectors, outputs, rows), in order of member."""
    grouped = vectors.reshape(len(own), -1, *vectors.shape[2:])
    with_own = (grouped.transpose(1, 2) @ own).transpose(1, 2).flatten(2)
    products = torch.cat([with_own, grouped.flatten(2) @ shared.flatten(1, 2)], -1)
    return pad(products, (1, 0)).view(*vectors.shape[:2], -1)


def _chi_square(degrees: int, shape: torch.Size, generator: torch.Generator) -> Tensor:
    return torch.randn((degrees, *shape), generator=generator).double().square().sum(0)
