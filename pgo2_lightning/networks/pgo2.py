"""The networks of the paper's figure 1, and the prior that keeps a policy near its log."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pgo2_lightning.networks.concave import ActionObjective, ConcaveSum
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.encoders import is_image, make_encoder
from pgo2_lightning.networks.picnn import PICNN
from pgo2_lightning.networks.state_path import FourierFeatures, state_path

_GROUPS = {
    "shared": ("encoder", "shared"),
    "q": ("q_own", "readout", "q_bundle"),
    "phi": ("phi_own", "absorbing_phi"),
    "psi": ("psi_path", "absorbing_psi"),
    "prior": ("prior_path",),
    "value": ("value_path",),
    "encoder": ("encoder",),
}


class PGO2Network(nn.Module):
    """Q = w⁺·shared + own, Φ = shared + own, Ψ, and the prior μ with its state value.

    A dueling Q is V + unit × that sum, with a V of its own.

    States are standardised. Actions lie in [−1, 1], or are one-hot. Every method but `encode`
    takes encoded features.
    """

    pull: Tensor
    unit: Tensor

    def __init__(
        self, state_shape: tuple[int, ...], action_size: int, discrete: bool, config: ModelConfig
    ) -> None:
        super().__init__()
        self.action_size = action_size
        self.discrete = discrete
        self.centred = config.centred and not discrete
        self.encoder, inputs = make_encoder(state_shape, config)
        # Pixels mean nothing until the encoder has learned, so there the prior teaches it too.
        self.prior_trains_encoder = is_image(state_shape)

        # The metric must reach beyond the log, where sines would only add noise; so only the
        # policy's own networks get them.
        smooth_path = partial(state_path, inputs, config.metric_width)
        detailed_path = partial(
            state_path,
            inputs,
            config.width,
            fourier_count=config.fourier_features or 0,
            fourier_scale=config.fourier_scale,
        )
        picnn = partial(
            PICNN, action_size=action_size, width=config.convex_width, depth=config.convex_depth
        )
        size = config.embedding_size
        self.shared = picnn(smooth_path, outputs=size)
        self.q_own = picnn(detailed_path, outputs=1)
        self.readout = nn.Parameter(torch.zeros(size))
        self.phi_own = picnn(smooth_path, outputs=size)
        self.psi_path = smooth_path(size)
        self.absorbing_phi = nn.Parameter(torch.zeros(size))
        self.absorbing_psi = nn.Parameter(torch.zeros(size))
        self.prior_path = detailed_path(action_size + 1)
        self.value_path = detailed_path(1) if config.dueling else None
        self.q_bundle = None if config.shared else picnn(smooth_path, outputs=size)
        self.register_buffer("pull", torch.zeros(()))
        self.register_buffer("unit", torch.ones(()), persistent=config.dueling)

    def group(self, *names: str) -> list[nn.Parameter]:
        """The parameters of the named groups: shared, q, phi, psi, prior, value, encoder."""
        owners = {owner for name in names for owner in _GROUPS[name]}
        return [p for name, p in self.named_parameters() if name.partition(".")[0] in owners]

    @torch.no_grad()
    def ignore_inputs(self, columns: list[int]) -> None:
        """Zero the weights on inputs that the log never varies, and so would never train."""
        for path in (module for module in self.modules() if isinstance(module, nn.Sequential)):
            if isinstance(path[0], FourierFeatures):
                path[0].frequencies[columns] = 0
            next(layer for layer in path if isinstance(layer, nn.Linear)).weight[:, columns] = 0

    def encode(self, states: Tensor) -> Tensor:
        return self.encoder(states)

    def prior(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """μ(s), or log μ(·|s) for discrete actions; and the in-sample state value."""
        outputs = self.prior_path(features if self.prior_trains_encoder else features.detach())
        action, value = outputs[:, :-1], outputs[:, -1]
        return action.log_softmax(-1) if self.discrete else action, value

    def value(self, features: Tensor) -> Tensor:
        """A dueling Q's V."""
        assert self.value_path is not None
        return self.value_path(features if self.prior_trains_encoder else features.detach())[:, 0]

    def advantage(self, features: Tensor, prior: Tensor) -> ConcaveSum:
        """w⁺·shared + own: all of Q, or a dueling Q's advantage."""
        bundle = self.shared if self.q_bundle is None else self.q_bundle
        shared = bundle(features).mixed(softplus(self.readout) / len(self.readout))
        centre = prior.detach().clamp(-1, 1)[:, None] if self.centred else None
        return ConcaveSum((shared, self.q_own(features, centre)))

    def objective(self, features: Tensor, prior: Tensor | None = None) -> ActionObjective:
        """Q(s, ·) with its pull toward the prior. Pass `prior` if it is already computed."""
        prior = self.prior(features)[0] if prior is None else prior
        bounded = prior if self.discrete else prior.clamp(-1, 1)
        q = self.advantage(features, prior)
        if self.value_path is not None:
            shared, own = (part.mixed(self.unit[None]) for part in q.parts)
            q = ConcaveSum((shared, own.raised(self.value(features))))
        return ActionObjective(q, bounded[:, None], self.pull, self.discrete)

    def phi(self, features: Tensor) -> ConcaveSum:
        return ConcaveSum((self.shared(features), self.phi_own(features)))

    def psi(self, features: Tensor) -> Tensor:
        return self.psi_path(features.detach())

    def every_action(self) -> Tensor:
        """The one-hot actions, as candidates for any batch of states."""
        return torch.eye(self.action_size, dtype=self.pull.dtype, device=self.pull.device)[None]

    def uniform_actions(self, count: int, generator: torch.Generator) -> Tensor:
        """Candidates that stand for u ~ U(A): every action, or `count` draws from the box."""
        if self.discrete:
            return self.every_action()
        draws = torch.rand(1, count, self.action_size, generator=generator, device=generator.device)
        return (2 * draws - 1).to(self.pull)
