"""The ensemble's linear path, in closed form."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.steps import Steps

_ROWS, _ROUNDS = 40_000, 8
_PRIOR = 3.0  # the spread of a weight that the log does not determine
_JITTER = 0.3  # of the model's own error


@torch.no_grad()
def fit_linear_path(model: Ensemble, rows: Steps) -> None:
    """Each member takes one draw from the posterior."""
    rows, layout = rows[:: len(rows) // _ROWS + 1], model.layout
    inputs = pad(torch.cat([layout.inputs(rows.contexts), rows.actions], 1), (0, 1), value=1)
    plain = _regression(inputs, rows.changes, 0 * inputs[0], 1)[0]
    # A rollout feeds the model its own errors, so weights that would amplify them are shrunk.
    noise = _JITTER * (rows.changes - inputs @ plain).abs().median(0).values
    past = pad(noise, (0, layout.actions)).repeat(layout.lags)
    jitter = pad(torch.cat([noise * layout.step, past]), (0, layout.actions + 1))
    weights = _regression(inputs, rows.changes, jitter, model.members)
    model.linear.weight.copy_(weights[:, :-1])
    model.linear.bias.copy_(weights[:, -1:])


def _regression(inputs: Tensor, targets: Tensor, jitter: Tensor, draws: int) -> Tensor:
    """Draws that average to the posterior's mean. Reweighted, so that jumps do not bend it."""
    inputs, targets = inputs.double(), targets.double()
    weights, noise = torch.ones_like(inputs[:, :1]), torch.full_like(targets[0], 0.1)
    for _ in range(_ROUNDS):
        gram = (weights * inputs).T @ inputs + weights.sum() * jitter.square().diag()
        strengths, axes = torch.linalg.eigh(gram)
        precision = strengths.clamp(min=0)[:, None] / noise**2 + _PRIOR**-2
        mean = axes @ (axes.T @ ((weights * inputs).T @ targets) / noise**2 / precision)
        errors = targets - inputs @ mean
        noise = (1.5 * errors.abs().median(0).values).clamp(min=1e-3)
        weights = 1 / (1 + (errors / noise).square().mean(1, keepdim=True) / 9)
    deviations = axes @ (torch.randn(draws, *mean.shape) / precision.sqrt())
    return (mean + deviations - deviations.mean(0)).float()
