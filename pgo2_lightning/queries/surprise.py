"""A Gaussian process over what surprised the offline critic, by state and by action."""

from typing import NamedTuple

from torch import Tensor

from pgo2_lightning.queries.gaussian_process import GaussianProcess


class Inputs(NamedTuple):
    """Rows of (state, action), in float64. Leading dimensions broadcast."""

    state: Tensor  # standardised, over the root of its size
    psi: Tensor  # over Ψ's typical pair distance
    offset: Tensor  # the action less the offline policy's
    claims: Tensor  # what the offline critic, and its pull, say that the offset is worth


class SurpriseModel(GaussianProcess[Inputs]):
    """surprise = level(s) + action terms(s, offset) + a rescaling of the claims + noise."""

    # The level's size and reach; the action terms' linear, quadratic and free-form sizes; their
    # reach in standardised state, under Ψ and in the action; and the noise.
    prior_mean = (-0.5, 0.0, 0.0, -0.5, -1.0, 0.7, 1.0, -0.5, -1.2)
    prior_spread = (1.5, 0.7, 2.0, 2.0, 1.5, 0.7, 0.7, 0.4, 1.5)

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
