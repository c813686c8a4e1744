"""Gaussian-process regression on a few queries, with its settings fitted to them."""

from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

_FIT_STEPS = 60
T = TypeVar("T", bound=tuple[Tensor, ...])


class GaussianProcess(Generic[T]):
    """A subclass writes the kernel, and the prior of its settings' logs. The last is the noise.

    Without its action terms it says that no action is better than another: the null model,
    which the full one has to beat on queries that it was not fitted to.
    """

    prior_mean: tuple[float, ...]
    prior_spread: tuple[float, ...]

    def __init__(self, inputs: T, observed: Tensor, action_terms: bool) -> None:
        self.inputs = inputs
        self.action_terms = action_terms
        self.level = observed.mean()
        self.unit = observed.std(correction=0) + 1e-9
        self.targets = (observed - self.level) / self.unit
        self.settings = self._fit()
        self.precision = torch.cholesky_inverse(self._cholesky(self.settings))
        self.weights = self.precision @ self.targets

    def leave_one_out_error(self) -> float:
        """Root mean square, in closed form (Rasmussen and Williams 2006, section 5.4.2)."""
        errors = self.weights / self.precision.diagonal()
        return float(self.unit * errors.square().mean().sqrt())

    def mean(self, inputs: T) -> Tensor:
        return self.level + self.unit * (self._against_queries(inputs) @ self.weights)

    def spread(self, inputs: T) -> Tensor:
        """The posterior standard deviation of f(inputs)."""
        prior = self._kernel(self.settings, inputs, inputs)
        return self._unexplained(prior, self._against_queries(inputs))

    def difference_spread(self, first: T, second: T) -> Tensor:
        """The posterior standard deviation of f(first) − f(second)."""
        prior = sum(
            sign * self._kernel(self.settings, a, b)
            for sign, a, b in ((1, first, first), (1, second, second), (-2, first, second))
        )
        cross = self._against_queries(first) - self._against_queries(second)
        return self._unexplained(prior, cross)

    def _unexplained(self, prior: Tensor | float, cross: Tensor) -> Tensor:
        explained = (cross @ self.precision * cross).sum(-1)
        return self.unit * (prior - explained).clamp(min=1e-18).sqrt()

    def _against_queries(self, inputs: T) -> Tensor:
        return self._kernel(self.settings, _with_axis(inputs), self.inputs)

    def _kernel(self, settings: Tensor, a: T, b: T) -> Tensor:
        raise NotImplementedError

    def _cholesky(self, settings: Tensor) -> Tensor:
        kernel = self._kernel(settings, _with_axis(self.inputs), self.inputs)
        noise = (2 * settings[-1]).exp() + 1e-4 + 1e-10 * kernel.diagonal().max().detach()
        return torch.linalg.cholesky(kernel + torch.diag(noise.expand(len(kernel))))

    @torch.enable_grad()
    def _fit(self) -> Tensor:
        """The most probable settings, given the targets."""
        mean, spread = (
            self.targets.new_tensor(self.prior_mean),
            self.targets.new_tensor(self.prior_spread),
        )
        settings = mean.clone().requires_grad_()
        optimizer = torch.optim.Adam([settings], lr=0.15)
        for _ in range(_FIT_STEPS):
            lower = self._cholesky(settings)
            white = torch.linalg.solve_triangular(lower, self.targets[:, None], upper=False)
            misfit = white.square().sum() + ((settings - mean) / spread).square().sum()
            optimizer.zero_grad()
            (misfit / 2 + lower.diagonal().log().sum()).backward()
            optimizer.step()
        return settings.detach()


def _with_axis(inputs: T) -> T:
    build: Any = type(inputs)
    return build(*(part[..., None, :] for part in inputs))
