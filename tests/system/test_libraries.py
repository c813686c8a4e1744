"""Agreeing with Gymnasium, torchrun and the platform."""

import json
import multiprocessing
import socket

import gymnasium as gym
import numpy as np
import pytest

from pgo2_lightning.benchmark import workers
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.custom import CustomTask
from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot


class Vessel(gym.Env):
    """Its keys are not in sorted order, and its socket keeps its attributes from being walked."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, top=np.inf):
        self.observation_space = gym.spaces.Dict(
            [("level", gym.spaces.Box(0, np.inf, (1,))), ("flows", gym.spaces.Box(0, top, (2,)))]
        )
        self.wire = socket.socket()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = np.float32([500])
        return {"level": self.level, "flows": np.float32([1, 2])}, {}

    def step(self, action):
        self.level = self.level + self.np_random.random()
        return {"level": self.level, "flows": np.float32([1, 2])}, 0.0, False, False, {}

    def save_state(self):
        return {"level": self.level, "engine": b"\x00\xff"}

    def load_state(self, state):
        assert state["engine"] == b"\x00\xff"
        self.level = state["level"]

    def close(self):
        self.wire.close()


@pytest.fixture
def vessel(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Vessel-v0", Vessel, max_episode_steps=5)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return lambda path=None, spaces=None, **kwargs: CustomTask(
        TaskConfig(env_id=spec.id, env_kwargs=kwargs), 0, 0, DataConfig(path and str(path)), spaces
    )


def stored(task):
    return {"actions": vars(task.space), "observation_shape": [3]}


def first_row(task):
    with task.make_env() as env:
        return env.reset()[0].tolist()


@pytest.mark.parametrize(
    ("names", "row", "top"),
    [
        ("obs_0,obs_1,obs_2", [500, 1, 2], np.inf),
        ("obs_0,obs_1,obs_2", [1, 2, 500], 10),
        ("obs_flows_0,obs_flows_1,obs_level", [1, 2, 500], np.inf),
        ("obs_level,obs_flows_0,obs_flows_1", [500, 1, 2], np.inf),
    ],
    ids=["Gymnasium's", "only sorted fits", "named, sorted", "named"],
)
def test_a_dicts_columns_are_in_the_logs_order(names, row, top, vessel, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(f"{names},action,reward\n" + f"{str(row)[1:-1]},0,0\n" * 3)
    task = vessel(path, top=top)
    task.read_log()
    resumed = vessel(spaces=stored(task) | task.settled(), top=top)
    assert first_row(task) == first_row(resumed) == row


def test_a_collected_log_and_an_older_run_keep_the_sorted_order(vessel, tmp_path):
    assert main(["collect", "Vessel-v0", "--steps=4", f"--out={tmp_path / 'log.h5'}"]) == 0
    task = vessel(tmp_path / "log.h5")
    older = vessel(spaces=stored(task))
    assert task.read_log().observations[0].tolist() == first_row(task) == [1, 2, 500]
    assert first_row(older) == [1, 2, 500]


def test_save_state_is_found_inside_wrappers_which_are_restored_too(vessel):
    with vessel().make_env() as original, vessel().make_env() as copy:
        original.reset(seed=3)
        original.step(0)
        copy.reset(seed=0)
        assert restore_snapshot(copy, json.loads(json.dumps(take_snapshot(original))))
        for _ in range(4):
            ours, theirs = copy.step(0), original.step(0)
            assert (ours[0].tolist(), ours[3]) == (theirs[0].tolist(), theirs[3])
        assert ours[3]


def test_ranks_that_the_config_does_not_count_are_refused(monkeypatch, tmp_path, capsys):
    for name, value in {"RANK": "1", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert main(["train", f"run.dir={tmp_path / 'run'}"]) == 2
    assert "trainer.devices=2 trainer.num_nodes=2" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_workers_are_spawned_where_nothing_forks(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    assert workers._context().get_start_method() == "spawn"
