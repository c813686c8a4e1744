"""The model of a log, against systems whose equations are known."""

import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.dynamics.ensemble import Ensemble
from pgo2_lightning.dynamics.fitting import fit_ensemble
from pgo2_lightning.dynamics.rules import Rules
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.units import Units


def logged(move, reward, size, delay=0, ends=lambda state: False, rows=3000):
    """Episodes of up to 50 random pushes, each of which acts `delay` steps late."""
    rng, table = np.random.default_rng(0), []
    while len(table) < rows:
        state, pushes = rng.uniform(-1, 1, size), [0.0] * delay
        for step in range(50):
            pushes.append(rng.uniform(-1, 1))
            after = move(state, pushes[-1 - delay], rng)
            ended = ends(after)
            table.append((state, pushes[-1:], reward(after), after, ended, step == 49))
            state = after
            if ended:
                break
    *numbers, terminated, truncated = map(np.array, zip(*table, strict=True))
    return Transitions(*(x.astype(np.float32) for x in numbers), terminated, truncated)


def fitted(log, updates=120, **settings):
    units = Units.fit(log, BoxActions((-1.0,), (1.0,)), 0.99)
    config = DynamicsConfig(width=24, **settings)
    model = fit_ensemble(Batch.of(log, units), Rules(units), config, updates, seed=0)

    def predict(state, push):
        found = model.predict(units.state_of(state), units.action_of([[push]]))
        after = (found.states * units.spread + units.mean)[0].tolist()
        return after, float(found.rewards), float(found.endings), float(found.spread.max())

    return model, predict


def heat(state, push, rng):
    """A level that leaks in proportion to a flow, and a setpoint that seldom jumps."""
    level, flow, setpoint = state
    jump = rng.uniform(-1, 1) if rng.random() < 0.02 else setpoint
    return np.array([level + 0.3 * push - 0.1 * (1 + flow) * level, flow, jump])


def miss(state):
    return -abs(state[0] - state[2])


def test_a_bilinear_plant_and_its_tracking_error_hold_far_beyond_the_log():
    model, predict = fitted(logged(heat, miss, 3))
    after, reward, ending, _ = predict([5, 0.5, 4], 1)
    assert after == pytest.approx([4.55, 0.5, 4], abs=0.01)
    assert (reward, ending) == (pytest.approx(-0.55, abs=0.01), 0)
    assert model.errors["history"] == 0 and model.errors["misfit"] < 0.01


def test_a_delay_is_found_and_spoils_a_model_that_is_denied_it():
    log = logged(heat, miss, 3, delay=2)
    found, denied = fitted(log)[0], fitted(log, history=0)[0]
    assert found.errors["history"] == 2
    assert found.residuals[:, 0].std() < 0.02 < 0.8 < denied.residuals[:, 0].std()


def test_noise_is_reported_as_error_but_is_no_misfit():
    log = logged(lambda s, push, rng: 0.5 * s + push + rng.normal(0, 0.3), np.sum, 1)
    errors, noise = fitted(log)[0].errors, 0.3 / log.observations.std()
    assert errors["error_1"] == pytest.approx(noise, rel=0.1)
    assert errors["error_horizon"] == pytest.approx(noise / 0.75**0.5, rel=0.15)
    assert errors["misfit"] < 0.03


@pytest.mark.parametrize("updates", [1, 300], ids=["networks off", "networks on"])
def test_a_bounce_that_the_networks_cannot_place_is_misfit(updates):
    def bounce(state, push, rng):
        speed = (0.9 * state[1] + 0.3 * push) * (-1 if abs(state[0] + state[1] / 3) > 1 else 1)
        return np.array([state[0] + speed / 3, speed])

    assert fitted(logged(bounce, np.sum, 2), updates, history=0)[0].errors["misfit"] > 0.06


def test_the_members_disagree_about_an_action_that_the_log_tied_to_the_state():
    states = np.random.default_rng(0).uniform(-1, 1, (2000, 1)).astype(np.float32)
    never = np.zeros(2000, bool)
    predict = fitted(Transitions(states, -states, states[:, 0], states / 2, never, ~never))[1]
    assert predict([0.5], -0.5)[3] < 0.01 < 0.3 < predict([0.5], 0.5)[3]


def test_an_ending_is_learned_from_where_the_step_would_have_led():
    log = logged(lambda s, push, rng: s + 0.3 * push, np.sum, 1, ends=lambda s: s[0] > 1)
    log.next_observations[log.terminated] = -7  # which carries no meaning
    predict = fitted(log, updates=600, history=0)[1]
    assert predict([0.9], 1)[2] > 0.9 > 0.1 > predict([0.9], -1)[2]


def test_many_sensors_on_one_quantity_are_modelled_as_one_and_survive_a_file(tmp_path):
    gains = np.arange(1, 9)
    log = logged(lambda s, push, rng: gains * (0.9 * s[0] + push), lambda s: s[0], 8)
    log.observations[:] = log.observations[:, :1] * gains
    model, predict = fitted(log)
    assert model.layout.modelled == 1
    assert predict(gains, 0.5)[0] == pytest.approx(1.4 * gains, abs=0.02)
    model.save(tmp_path / "model.pt")
    again = Ensemble.load(tmp_path / "model.pt")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert again.errors == model.errors
