"""A Gaussian process over what surprised the offline critic, by state and by action."""

from typing import NamedTuple

import torch
from torch import Tensor

from pgo2_lightning.queries.adam import PlainAdam

_FIT_STEPS = 60
# Logs of: the level's size and reach; the action terms' linear, quadratic and free-form sizes;
# their reach in standardised state, under Ψ and in the action; and the noise.
_PRIOR_MEAN = (-0.5, 0.0, 0.0, -0.5, -1.0, 0.7, 1.0, -0.5, -1.2)
_PRIOR_SPREAD = (1.5, 0.7, 2.0, 2.0, 1.5, 0.7, 0.7, 0.4, 1.5)


class Inputs(NamedTuple):
    """Rows of (state, action), in float64. Leading dimensions broadcast."""

    state: Tensor  # standardised, over the root of its size
    psi: Tensor  # over Ψ's typical pair distance
    offset: Tensor  # the action less the offline policy's
    claims: Tensor  # what the offline critic, and its pull, say that the offset is worth


class SurpriseModel:
    """surprise = level(s) + action terms(s, offset) + a rescaling of the claims + noise.

    Without its action terms it says that the offline policy's actions are still the best: the
    null model, which the full one has to beat on queries that it was not fitted to.
    """

    def __init__(self, inputs: Inputs, surprises: Tensor, action_terms: bool) -> None:
        self.inputs = inputs
        self.action_terms = action_terms
        self.level = surprises.mean()
        self.unit = surprises.std(correction=0) + 1e-9
        self.targets = (surprises - self.level) / self.unit
        self.settings = self._fit()
        self.precision = torch.cholesky_inverse(self._cholesky(self.settings))
        self.weights = self.precision @ self.targets

    def leave_one_out_error(self) -> float:
        """Root mean square, in closed form (Rasmussen and Williams 2006, section 5.4.2)."""
        errors = self.weights / self.precision.diagonal()
        return float(self.unit * errors.square().mean().sqrt())

    def mean(self, inputs: Inputs) -> Tensor:
        return self.level + self.unit * (self._against_queries(inputs) @ self.weights)

    def difference_spread(self, first: Inputs, second: Inputs) -> Tensor:
        """The posterior standard deviation of surprise(first) − surprise(second)."""
        prior = sum(
            sign * self._kernel(self.settings, a, b)
            for sign, a, b in ((1, first, first), (1, second, second), (-2, first, second))
        )
        cross = self._against_queries(first) - self._against_queries(second)
        explained = (cross @ self.precision * cross).sum(-1)
        return self.unit * (prior - explained).clamp(min=0).sqrt()

    def _against_queries(self, inputs: Inputs) -> Tensor:
        return self._kernel(self.settings, Inputs(*(x[..., None, :] for x in inputs)), self.inputs)

    def _kernel(self, settings: Tensor, a: Inputs, b: Inputs) -> Tensor:
        level, level_reach, linear, square, free, reach, psi_reach, action_reach, _ = (
            2 * settings
        ).exp()
        apart = (a.state - b.state).square().sum(-1)
        kernel = 1 + level * (-apart / level_reach / 2).exp()
        kernel = kernel + (a.claims * b.claims).sum(-1) / self.unit**2
        if not self.action_terms:
            return kernel
        near = (-(apart / reach + (a.psi - b.psi).square().sum(-1) / psi_reach) / 2).exp()
        similar = (-(a.offset - b.offset).square().mean(-1) / action_reach / 2).exp()
        product = a.offset * b.offset
        shape = linear * product.mean(-1) + square * product.square().mean(-1) + free * similar
        return kernel + near * shape

    def _cholesky(self, settings: Tensor) -> Tensor:
        kernel = self._kernel(settings, Inputs(*(x[:, None] for x in self.inputs)), self.inputs)
        noise = (2 * settings[-1]).exp() + 1e-4 + 1e-10 * kernel.diagonal().max().detach()
        return torch.linalg.cholesky(kernel + torch.diag(noise.expand(len(kernel))))

    @torch.enable_grad()
    def _fit(self) -> Tensor:
        """The most probable settings, given the surprises."""
        mean, spread = self.targets.new_tensor(_PRIOR_MEAN), self.targets.new_tensor(_PRIOR_SPREAD)
        settings = mean.clone().requires_grad_()
        optimizer = PlainAdam([settings], lr=0.15, fused=False)
        for _ in range(_FIT_STEPS):
            lower = self._cholesky(settings)
            white = torch.linalg.solve_triangular(lower, self.targets[:, None], upper=False)
            misfit = white.square().sum() + ((settings - mean) / spread).square().sum()
            optimizer.zero_grad()
            (misfit / 2 + lower.diagonal().log().sum()).backward()
            optimizer.step()
        return settings.detach()
