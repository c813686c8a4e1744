"""PLOFF, O²RL and discrete BEAR have no reference to match, so their parts are checked."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, Normal

from pgo2_lightning.algorithms.bear import expected_best
from pgo2_lightning.algorithms.o2rl import ratio_loss
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.sampling import Gaussian, categorical_mmd, mmd
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise, stream

BOX = BoxActions((-1,), (1,))
QUICK = """model.width=32 offline.batch_size=64 offline.lr=3e-3 algo.actor_lr=3e-3 algo.tau=0.2
algo.gamma=0.8"""


def narrow_log(rows=400, offset=0.0, centre=0.0):
    """Actions within 0.2 of 0, of which the largest pays most."""
    rng = np.random.default_rng(0)
    path = np.float32(centre + rng.uniform(-1, 1, (rows + 1, 1)))
    actions, cut = np.float32(rng.uniform(-0.2, 0.2, (rows, 1))), np.arange(rows) == rows - 1
    return Transitions(path[:-1], actions, actions[:, 0] + offset, path[1:], cut & False, cut)


@pytest.mark.parametrize("offset", [1.0, -1.0])
def test_ploffs_q_stays_within_the_possible_returns(offset, build, train):
    """Undivided, the bonus would double Q at each of these 200 moves of the target."""
    log = narrow_log(offset=offset)
    algorithm = train(build(log, BOX, f"algo=ploff {QUICK} offline.steps=400"))
    q = algorithm.q_values(algorithm.logged.states, algorithm.logged.actions).detach()
    assert 5 * (offset - 0.3) < q.min() < q.max() < 5 * (offset + 0.3)


def test_ploffs_bonus_keeps_its_actor_near_the_log(build, train):
    log, settings = narrow_log(offset=1.0), f"algo=ploff {QUICK} offline.steps=400"
    held, free = (
        train(build(log, BOX, f"{settings} {weights}")).policy.act(log.observations).mean()
        for weights in ("", "algo.ploff.actor_weight=0 algo.ploff.critic_weight=0")
    )
    assert -0.2 < held < 0.3 and free > 0.9


def test_ploffs_distance_is_that_of_an_exhaustive_search_and_counts_the_queries(build, train, ask):
    log = narrow_log(60)
    algorithm = train(
        build(log, BOX, f"algo=ploff {QUICK} offline.steps=50 algo.ploff.neighbours=5")
    )
    batch, metric, actions = algorithm.logged, algorithm.metric, torch.full((60, 1, 1), 0.9)
    for after, states in ((False, batch.states), (True, batch.next_states)):
        near = torch.cdist(metric.psi(states)[0], metric.psi(batch.states)[0]).argsort(1)[:, :5]
        logged = metric.phi(batch.states, batch.actions)[0][near]
        expected = (metric.phi(states, actions)[0] - logged).norm(dim=-1).amin(1, keepdim=True)
        torch.testing.assert_close(algorithm.neighbours.distance(batch, actions, after), expected)
    assert algorithm.neighbours.distance(batch, actions, False)[0] > 0.01
    answer = narrow_log(1)
    answer.actions[:] = 0.9
    ask(algorithm, answer)
    assert algorithm.neighbours.distance(batch, actions, False)[0] < 1e-5


def test_ploffs_metric_reaches_the_exact_one(mdp, build, train):
    problem = mdp(0, gamma=0.5, states=3, actions=2)
    successors = np.array([[1, 2], [2, 0], [0, 0]])
    problem.moves = np.eye(4)[successors]
    log, exact = problem.log(300), np.zeros((3, 2, 3, 2))
    gaps = np.abs(problem.rewards[:, :, None, None] - problem.rewards) / np.ptp(problem.rewards)
    for _ in range(60):
        states = np.einsum("iaja->ij", exact) / 2
        exact = gaps + 0.5 * states[successors][:, :, successors]
    settings = f"algo=ploff {QUICK} metric.gamma=0.5 metric.lr=3e-3 offline.steps=2500"
    algorithm = train(build(log, problem.space, settings), 500)
    algorithm.set_rates(0.1)
    train(algorithm, 150)
    states = algorithm.units.state(torch.tensor(problem.observations[:-1]))
    phi = algorithm.metric.phi(states, torch.eye(2).expand(3, 2, 2)).detach().view(6, -1)
    # A sum of distances need not be Euclidean, so no embedding is exact.
    learned = torch.cdist(phi, phi).numpy().reshape(exact.shape)
    assert np.abs(learned - exact).mean() < 0.2 * np.abs(gaps - exact).mean()


def test_the_ratio_loss_is_least_at_the_ratio_of_the_densities():
    offline, online = torch.tensor([0, 0, 0, 0, 1, 1, 2, 2]), torch.tensor([0, 1, 2, 2])
    ratios = torch.tensor([0.5, 1.0, 2.0], requires_grad=True)
    ratio_loss(ratios[offline], ratios[online]).backward()
    assert ratios.grad.abs().max() < 1e-6


def test_balanced_replay_comes_to_prefer_the_rows_that_are_like_the_queries(build, train, ask):
    log = narrow_log()
    settings = f"algo=o2rl {QUICK} algo.o2rl.agents=2 online.queries=20 online.updates_per_query=5"
    algorithm = train(build(log, BOX, settings), 5)
    answers = narrow_log(20)
    answers.observations[:] = 0.8 + answers.observations / 5
    ask(algorithm, answers)
    priorities, like = algorithm.priorities.numpy(), log.observations[:, 0] > 0.6
    assert priorities[:400][like].mean() > 2 * priorities[:400][log.observations[:, 0] < 0].mean()
    assert priorities.min() >= 1e-3


@pytest.mark.parametrize("discrete", [False, True])
def test_o2rls_agents_train_as_each_would_alone(discrete, mdp, build):
    problem = mdp(0, gamma=0.8)
    log, space = (problem.log(100), problem.space) if discrete else (narrow_log(), BOX)
    both, alone = (
        build(log, space, f"algo={a} {QUICK}") for a in ("o2rl algo.o2rl.agents=2", "cql")
    )
    pairs = [(own, both.get_parameter(name)) for name, own in alone.named_parameters() if own.ndim]
    for own, stacked in pairs:
        own.data.copy_(stacked[len(own) :])

    class SameForEachAgent(Noise):
        def normal(self, agents, *shape):
            return super().normal(*shape).expand(agents, *shape)

        def uniform(self, agents, *shape):
            return super().uniform(*shape).expand(agents, *shape)

    batch = Batch.of(log, both.units)
    for algorithm, step in product((both, alone), range(3)):
        algorithm.update(batch, SameForEachAgent(stream(step), torch.device("cpu")), step)
    for own, stacked in pairs:
        torch.testing.assert_close(own, stacked[len(own) :], atol=1e-4, rtol=0)


def test_the_merged_policy_has_the_mixtures_moments():
    members = Gaussian.of(torch.randn(5, 1, 2, generator=stream(0)))
    parts = Normal(members.mean.flatten(), members.log_spread.exp().flatten())
    mixture, merged = MixtureSameFamily(Categorical(torch.ones(5)), parts), members.merged()
    assert merged.mean.item() == pytest.approx(mixture.mean.item())
    assert merged.log_spread.exp().item() == pytest.approx(mixture.stddev.item(), rel=1e-5)


def test_the_categorical_mmd_is_the_sampled_one_on_one_hot_actions():
    first, second = torch.eye(3)[None, [0, 0, 1, 2]], torch.eye(3)[None, [1, 1, 1, 0]]
    exact = categorical_mmd(first.mean(1), second.mean(1), 2.0)
    torch.testing.assert_close(exact, mmd(first, second, 2.0))


def test_the_expected_best_of_three_draws_is_that_of_every_outcome():
    values, shares = torch.tensor([2.0, -1.0, 0.5]), torch.tensor([0.1, 0.6, 0.3])
    outcomes = torch.tensor(list(product(range(3), repeat=3)))
    expected = shares[outcomes].prod(1) @ values[outcomes].amax(1)
    torch.testing.assert_close(expected_best(values[None], shares[None], 3)[0], expected)
