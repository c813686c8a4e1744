"""A picture of the learned pseudometric among logged rows, for any task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import discounted_returns

_ROWS = 300


def distances_figure(
    policy: ConcavePolicy, log: Transitions, asked: Sequence[tuple[Any, Any]]
) -> Figure:
    """Every pair's distance, and Φ's main plane with each query's (observation, action) on it.

    Rows are ordered by reward, the metric's first term, so a good metric is least on the diagonal.
    """
    rows = np.random.default_rng(0).choice(len(log), min(_ROWS, len(log)), replace=False)
    returns = discounted_returns(log, policy.units.value.gamma)
    rows = rows[np.lexsort((returns[rows], log.rewards[rows]))]
    phi = _embed(policy, log.observations[rows], log.actions[rows])

    figure = Figure(figsize=(11, 4.8))
    pairs, plane = figure.subplots(1, 2)
    figure.subplots_adjust(left=0.06, right=0.96, bottom=0.11, top=0.93, wspace=0.25)
    image = pairs.imshow(np.linalg.norm(phi[:, None] - phi, axis=-1), cmap="YlGnBu", vmin=0)
    figure.colorbar(image, label="distance in Φ")
    order = "rows, by rising reward and then return"
    pairs.set(title=f"Learned distances among {len(rows)} logged rows", xlabel=order, ylabel=order)

    centre = phi.mean(0)
    # Two columns of zeros stand in where Φ has one output or the log one row.
    directions = np.linalg.svd(np.nan_to_num(phi - centre), full_matrices=False).Vh
    basis = np.pad(directions.T, ((0, 0), (0, 2)))[:, :2]
    name, shades = ("reward", log.rewards) if np.ptp(log.rewards) else ("return", returns)
    points = plane.scatter(*((phi - centre) @ basis).T, 14, shades[rows], label="logged rows")
    figure.colorbar(points, label=name)
    if asked:
        queried = _embed(policy, *map(np.array, zip(*asked, strict=True)))
        plane.plot(*((queried - centre) @ basis).T, "x", color="red", ms=4, label="queries")
        plane.legend()
    plane.set(title="Φ on its two principal axes", xlabel="first axis", ylabel="second axis")
    plane.set_aspect("equal", adjustable="datalim")
    return figure


@torch.no_grad()
def _embed(policy: ConcavePolicy, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    units, network = policy.units, policy.network
    features = network.encode(units.state(units.mean.new_tensor(observations)))
    return network.phi(features)(units.action_of(actions)[:, None])[:, 0].cpu().numpy()
