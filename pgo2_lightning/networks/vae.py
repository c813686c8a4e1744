"""The model of the log's actions that BCQ and BEAR draw from."""

from torch import Tensor, nn

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.ensemble import Network

_KL_WEIGHT = 0.5
_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -4.0, 15.0
_FARTHEST_LATENT = 0.5


class ActionVAE(nn.Module):
    """Conditional on the state. The latent is twice the action's size."""

    def __init__(self, state_shape: tuple[int, ...], config: ModelConfig, action_size: int) -> None:
        super().__init__()
        self.latent_size = 2 * action_size
        self.posterior = Network(state_shape, config, 2 * self.latent_size, 1, action_size)
        self.decoder = Network(state_shape, config, action_size, 1, self.latent_size)

    def loss(self, states: Tensor, actions: Tensor, draws: Tensor) -> Tensor:
        mean, log_spread = self.posterior(states, actions)[0].chunk(2, -1)
        log_spread = log_spread.clamp(_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD)
        spread = log_spread.exp()
        decoded = self.decoder(states, mean + spread * draws)[0].tanh()
        divergence = (mean.square() + spread.square() - 1) / 2 - log_spread
        return (decoded - actions).square().mean() + _KL_WEIGHT * divergence.mean()

    def raw(self, states: Tensor, draws: Tensor) -> Tensor:
        """Likely actions before their tanh, from standard normal `draws`."""
        return self.decoder(states, draws.clamp(-_FARTHEST_LATENT, _FARTHEST_LATENT))[0]
