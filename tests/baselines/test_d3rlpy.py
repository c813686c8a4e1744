"""From d3rlpy's weights, on its batches and with its random draws, four updates end as its do.

Where d3rlpy 2.8.1 differs, and how that is bridged here:

- CQL backs up the actor's mean action, and we draw one: the draw is 0. Its multiplier's gap comes
  before the weight, and ours after: converted.
- BEAR adds SAC's entropy terms: their temperature is 0. Its multiplier's step leaves a gradient
  that cancels the MMD's, and its and BCQ's decoder has the tanh flag inverted: both are mended.
- BCQ's target is the best of 100 samples, and ours of 10: the counts are made equal.
- Discrete BC and BCQ penalise squared log probabilities, and our BCQ squared logits: no penalty.
- IQL's rates are constant, and our actor's decays: constant.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from pgo2_lightning.algorithms import bcq
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch

ROWS = 12
SETTINGS = """model.width=8 offline.lr=0.01 algo.actor_lr=0.01 algo.tau=0.3 algo.gamma=0.9
algo.reward_scale=1 algo.copy_every=2 algo.iql.largest_weight=1.5 algo.cql.samples=3
algo.bcq.samples=3 algo.bcq.threshold=0.8 algo.bear.samples=3 algo.bear.sigma=1
algo.bear.dual_lr=0.01 offline.steps=4 algo.bear.warm_up=0.5"""
ACTOR = {"policy": "policy.network.head"}
CRITIC = {"q_funcs": "critic.head"}
# For each case: the method, and our module for each of d3rlpy's networks.
CASES = {
    "bc": ("bc", {"imitator": "policy.network.head"}),
    "td3bc": ("td3bc", ACTOR | CRITIC),
    "iql": ("iql", ACTOR | CRITIC | {"value_func": "value.head"}),
    "cql": ("cql", ACTOR | CRITIC),
    "cql_lagrange": ("cql algo.cql.gap=5", ACTOR | CRITIC),  # d3rlpy's gap is before the weight
    "bcq": (
        "bcq",
        CRITIC
        | {"policy": "policy.perturbation.head", "vae_encoder": "policy.behaviour.posterior.head"}
        | {"vae_decoder": "policy.behaviour.decoder.head"},
    ),
    "bear": (
        "bear",
        CRITIC
        | {"policy": "policy.actor.head", "vae_encoder": "behaviour.posterior.head"}
        | {"vae_decoder": "behaviour.decoder.head"},
    ),
    "discrete_bc": ("bc", {"imitator": "policy.network.head"}),
    "discrete_cql": ("cql", CRITIC),
    "discrete_bcq": ("bcq", CRITIC | {"imitator": "policy.filter"}),
}
TWO_HEADS = {(case, "policy") for case in ("cql", "cql_lagrange", "bear")}


def in_their_order(algorithm, case, name):
    """Views of our parameters, in the order and the layout of d3rlpy's."""
    head = algorithm.get_submodule(CASES[case][1][name])
    views = [algorithm.spread.data] if (case, name) == ("iql", "policy") else []
    halves = 2 if name == "vae_encoder" or (case, name) in TWO_HEADS else 1
    for member in range(head.members):
        layers = [
            (w.data[member].T, b.data[member, 0])
            for w, b in zip(head.weights, head.biases, strict=True)
        ]
        layers[-1:] = zip(*(part.chunk(halves) for part in layers[-1]), strict=True)
        views += [part for layer in layers for part in layer]
    return views


def in_our_order(case, draws):
    def by_row(draw, count):
        return draw.view(count, ROWS, -1).transpose(0, 1)

    if case.startswith("cql"):
        here, after, uniform, actor = draws
        # d3rlpy backs up the mean action, where the authors draw one.
        return [0 * actor, by_row(here, 3), by_row(after, 3), (uniform + 1) / 2, actor]
    if case == "bear":
        latent, target, *actor, likely, sampled = draws
        first = actor[0] if actor else torch.zeros(ROWS, 2)  # the warm-up has no use for it
        both = torch.cat([first[:, None], by_row(sampled, 4)], 1)
        return [latent, by_row(target, 3), by_row(likely, 4), both]
    return draws


class Replay(list):
    def normal(self, *shape):
        return self.pop(0).reshape(shape)

    uniform = normal


def their_losses(case, found):
    """Under our tags, where the two report the same quantity."""
    names = {
        "loss/q": ("q_loss", "td_loss", "critic_loss"),
        "loss/value": ("v_loss",),
        "loss/actor": ("actor_loss",),
        "loss/imitation": ("vae_loss", "imitator_loss", "loss" if case.endswith("bc") else ""),
    }
    losses = {
        tag: float(found[name]) for tag in names for name in names[tag][::-1] if name in found
    }
    if case.startswith("cql"):
        losses["loss/q"] -= float(found["conservative_loss"])
    return losses


@pytest.mark.parametrize("case", CASES)
def test_losses_and_weights_match(case, build, monkeypatch):
    monkeypatch.setattr(bcq, "_LOGIT_PENALTY", 0)  # d3rlpy puts its own on log probabilities
    saved = dict(np.load(Path(__file__).parent / "fixtures" / f"{case}.npz"))
    discrete, ended = case.startswith("discrete"), np.ones(ROWS, bool)
    space = DiscreteActions(3) if discrete else BoxActions((-1, -1), (1, 1))
    states, rewards = saved["0/observations"], saved["0/rewards"][:, 0]
    log = Transitions(states, saved["0/actions"], rewards, states, ended, ~ended)
    algorithm = build(log, space, f"{SETTINGS} algo={CASES[case][0]}")
    views = {name: in_their_order(algorithm, case, name) for name in CASES[case][1]}
    for name, parts in views.items():
        vectors = torch.tensor(saved[f"before/{name}"]).split([part.numel() for part in parts])
        for part, vector in zip(parts, vectors, strict=True):
            part.copy_(vector.view_as(part))
    sources = {"critic": "critic", "actor": "policy.network", "perturbation": "policy.perturbation"}
    for target, source in sources.items():
        if hasattr(algorithm, f"target_{target}"):
            algorithm.track(
                getattr(algorithm, f"target_{target}"), algorithm.get_submodule(source), 1
            )

    for step in range(4):
        found = {k[2:]: torch.tensor(v) for k, v in saved.items() if k.startswith(f"{step}/")}
        actions = torch.eye(3)[found["actions"][:, 0].long()] if discrete else found["actions"]
        outcome = found["rewards"][:, 0], found["next_observations"], found["terminals"][:, 0] > 0
        batch = Batch(found["observations"], actions, *outcome, torch.arange(ROWS))
        noise = Replay(in_our_order(case, [found[k] for k in found if k.startswith("draw")]))
        ours, theirs = algorithm.update(batch, noise, step), their_losses(case, found)
        assert theirs and not noise
        assert {tag: ours[tag].item() for tag in theirs} == pytest.approx(
            theirs, rel=1e-4, abs=1e-6
        )
    for name, parts in views.items():
        ours = torch.cat([part.flatten() for part in parts]).numpy()
        assert np.abs(ours - saved[f"before/{name}"]).max() > 0.01
        np.testing.assert_allclose(ours, saved[f"after/{name}"], atol=2e-5, err_msg=name)
