"""The ensemble's linear path, in closed form: on its inputs, and on a few of their products."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.steps import Steps

_ROWS, _ROUNDS = 40_000, 8
_MOST_PAIRS, _PAIR_ROWS = 1000, 8000
_WORTH = 0.02  # the share of some column's squared error that a product must remove
_PRIOR = 3.0  # the spread of a weight that the log does not determine
_JITTER = 0.15  # of the model's own error


@torch.no_grad()
def fit_linear_path(model: Ensemble, rows: Steps) -> None:
    """Each member takes one draw from the posterior."""
    rows, layout = rows[:: len(rows) // _ROWS + 1], model.layout
    plain_inputs = torch.cat([layout.inputs(rows.contexts), rows.actions], 1)
    some = slice(None, None, len(rows) // _PAIR_ROWS + 1)
    _choose_products(model.pairs, plain_inputs[some].double(), rows.changes[some].double())
    inputs = pad(model.with_products(plain_inputs), (0, 1), value=1)
    plain = _regression(inputs, rows.changes, 0 * inputs[0], 1)[0]
    # A rollout feeds the model its own errors, so weights that would amplify them are shrunk.
    noise = _JITTER * (rows.changes - inputs @ plain).abs().median(0).values
    past = pad(noise, (0, layout.actions)).repeat(layout.lags)
    jitter = pad(
        torch.cat([noise * layout.step, past]), (0, inputs.shape[1] - layout.modelled - len(past))
    )
    weights = _regression(inputs, rows.changes, jitter, model.members)
    model.linear.weight.copy_(weights[:, :-1])
    model.linear.bias.copy_(weights[:, -1:])


def _choose_products(pairs: Tensor, inputs: Tensor, targets: Tensor) -> None:
    """Forward selection. A flow times a temperature holds beyond the log; a network does not."""
    first, second = torch.triu_indices(inputs.shape[1], inputs.shape[1])[:, :_MOST_PAIRS]
    base, both = pad(inputs, (0, 1), value=1), [inputs[:, first] * inputs[:, second], targets]
    library, left = (x - base @ (torch.linalg.pinv(base) @ x) for x in both)
    for place in range(min(pairs.shape[-1], len(inputs) // 200)):
        sizes, errors = (x.square().sum(0) + 1e-6 * len(inputs) for x in (library, left))
        shares = ((library.T @ left).square() / sizes[:, None] / errors).amax(1)
        if shares.max() < _WORTH + 20 / len(inputs):
            return
        best = shares.argmax()
        pairs[0, first[best], place] = pairs[1, second[best], place] = 1
        direction = library[:, best, None] / sizes[best].sqrt()
        library, left = (x - direction @ (direction.T @ x) for x in (library, left))


def _regression(inputs: Tensor, targets: Tensor, jitter: Tensor, draws: int) -> Tensor:
    """Draws that average to the posterior's mean. Reweighted, so that jumps do not bend it."""
    inputs, targets = inputs.double(), targets.double()
    weights, noise = torch.ones_like(inputs[:, :1]), torch.full_like(targets[0], 0.1)
    for _ in range(_ROUNDS):
        gram = (weights * inputs).T @ inputs + weights.sum() * jitter.square().diag()
        strengths, axes = torch.linalg.eigh(gram)
        precision = strengths.clamp(min=0)[:, None] / noise**2 + _PRIOR**-2
        mean = axes @ (axes.T @ ((weights * targets).T @ inputs).T / noise**2 / precision)
        errors = targets - inputs @ mean
        noise = (1.5 * errors.abs().median(0).values).clamp(min=1e-3)
        weights = 1 / (1 + (errors / noise).square().mean(1, keepdim=True) / 9)
    deviations = axes @ (torch.randn(draws, *mean.shape) / precision.sqrt())
    return (mean + deviations - deviations.mean(0)).float()
