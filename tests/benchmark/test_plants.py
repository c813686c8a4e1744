"""The benchmark's plants are the ones that wrote the public logs."""

import os
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PLANTS = run_path(str(ROOT / "benchmarks/plant_envs.py"))


def public_log(name):
    if "PGO2_TEST_DATA" not in os.environ:
        pytest.skip("PGO2_TEST_DATA names no folder of public logs")
    return dict(np.load(Path(os.environ["PGO2_TEST_DATA"], "neorl2", name)))


def test_the_springs_reproduce_their_log():
    log, springs = public_log("dmsd.npz"), PLANTS["Springs"]()
    redrawn = np.flatnonzero((log["obs"] != log["next_obs"])[:, 4:].any(1))
    assert set(redrawn % 100) == {49}
    for row in np.setdiff1d(np.arange(0, 100_000, 97), redrawn):
        springs.state, springs.steps = log["obs"][row].reshape(3, 2), 0
        observation, reward, *_ = springs.step(log["action"][row])
        assert observation == pytest.approx(log["next_obs"][row], abs=1e-6)
        assert reward == pytest.approx(log["reward"][row], abs=1e-4)


def test_the_cheetah_reproduces_its_log_and_has_a_speed_limit():
    pytest.importorskip("mujoco")
    log, cheetah = public_log("safety_half_cheetah.npz"), PLANTS["safety_cheetah"]()
    cheetah.reset(seed=0)
    for row in (0, 50, 3000):
        cheetah.unwrapped.set_state(*log["obs"][row].astype(float).reshape(2, 9))
        observation, reward, *_ = cheetah.step(log["action"][row])
        assert observation == pytest.approx(log["next_obs"][row], abs=1e-4)
        assert reward == pytest.approx(log["reward"][row], abs=1e-4)
    cheetah.unwrapped.set_state(np.eye(9)[1], 4 * np.eye(9)[0])
    assert cheetah.step(np.zeros(6))[1] == -100


def test_the_tanks_valve_acts_two_minutes_late():
    tank, courses = run_path(str(ROOT / "examples/heated_tank.py"))["HeatedTank"](gain=0.75), []
    for first in (45, 85):
        tank.reset(seed=0)
        courses.append([tank.step(valve)[0][0] for valve in (first, 45, 45)])
    assert np.diff(courses, axis=0)[0] == pytest.approx([0, 0, 0.9 * 0.75 * 40 / 8], abs=1e-4)
