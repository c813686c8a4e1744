import sys
from types import SimpleNamespace

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces

import pgo2_lightning
from pgo2_lightning import load_transitions
from pgo2_lightning.cli.main import main


class Counter(gym.Env):
    """Counts its steps in one reused array, pays the action, and terminates at `end`."""

    def __init__(self, end=3, discrete=False):
        self.observation_space = spaces.Dict(
            [("time", spaces.Box(0, 1e6, (1,))), ("mode", spaces.Discrete(9))]
        )
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(0, 100, (1,))
        self.end, self.time = end, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time[:] = 0
        return {"time": self.time, "mode": 7}, {}

    def step(self, action):
        self.time += 1
        return {"time": self.time, "mode": 7}, np.sum(action), self.time[0] == self.end, False, {}


@pytest.fixture
def collect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    spec = gym.envs.registration.EnvSpec("Counter-v0", Counter, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    control = SimpleNamespace(
        ramp=lambda observation: 60 * observation["time"],
        middle=lambda observation: 50,
        first=lambda observation: 0,
        broken=lambda observation: np.nan,
    )
    monkeypatch.setitem(sys.modules, "control", control)
    return lambda line: main(["collect", *line.split()])


@pytest.fixture(params=["log.hdf5", "log --format minari"])
def out(request):
    if "minari" in request.param:
        pytest.importorskip("minari")
    return request.param


def test_a_callables_steps_are_recorded_as_they_were_applied(collect, out):
    assert collect(f"Counter-v0 --policy control:ramp --steps 5 --out {out}") == 0
    log = load_transitions(out.split()[0])
    assert log.observations.tolist() == [[7, 0], [7, 1], [7, 2], [7, 0], [7, 1]]
    assert log.next_observations[:, 1].tolist() == [1, 2, 3, 1, 2]
    assert log.actions[:, 0].tolist() == log.rewards.tolist() == [0, 60, 100, 0, 60]
    assert log.terminated.tolist() == [False, False, True, False, False]
    assert log.truncated.tolist() == [False, False, False, False, True]


def test_a_time_limit_is_a_timeout_under_d4rls_keys(collect):
    assert collect("Counter-v0 --episodes 2 --max-episode-steps 2 --out log.hdf5") == 0
    with h5py.File("log.hdf5") as file:
        assert file["timeouts"][()].tolist() == [False, True, False, True]
        assert not file["terminals"][()].any()
        assert file["observations"].shape == file["next_observations"].shape == (4, 2)


def test_minari_loads_what_was_collected(collect, tmp_path):
    minari = pytest.importorskip("minari")
    assert collect("CartPole-v1 --episodes 3 --format minari --out minari/mine/pole-v0") == 0
    dataset = minari.load_dataset("mine/pole-v0")
    assert (dataset.id, dataset.total_episodes) == ("mine/pole-v0", 3)
    env, episode = dataset.recover_environment(), dataset[0]
    replayed = [env.reset(seed=0)[0], *(env.step(action)[0] for action in episode.actions)]
    np.testing.assert_array_equal(episode.observations, replayed)


def test_the_seed_decides_the_log(collect, assert_same):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        assert collect(f"Pendulum-v1 --steps 20 --seed {seed} --out {name}.h5") == 0
    first, again, other = (load_transitions(f"{name}.h5") for name in "abc")
    assert_same(first, again)
    assert (first.actions != other.actions).all()
    assert (first.observations != other.observations).any()


def test_a_run_is_given_flat_observations(collect, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    policy = SimpleNamespace(act=lambda row: np.array([10 * row[0] + row[1]]))
    monkeypatch.setitem(vars(pgo2_lightning), "load_policy", {"run": policy}.get)
    assert collect("Counter-v0 --policy run --episodes 1 --out log.h5") == 0
    assert load_transitions("log.h5").actions[:, 0].tolist() == [70, 71, 72]


def test_continuous_noise_is_a_share_of_half_the_range(collect):
    line = 'Counter-v0 --env-kwargs {"end":0} --policy control:middle --noise 0.2 --steps 1000'
    assert collect(f"{line} --out log.h5") == 0
    assert load_transitions("log.h5").actions.std() == pytest.approx(10, rel=0.1)


def test_discrete_noise_is_the_chance_of_a_random_action(collect):
    line = 'Counter-v0 --env-kwargs {"end":0,"discrete":1} --policy control:first --noise 0.4'
    assert collect(f"{line} --steps 1000 --out log.h5") == 0
    assert (load_transitions("log.h5").actions != 0).mean() == pytest.approx(0.3, abs=0.05)


def test_a_log_is_replaced_only_on_request_and_only_by_a_whole_one(collect, out, tmp_path, capsys):
    assert collect(f"Counter-v0 --steps 2 --out {out}") == 0
    assert collect(f"Counter-v0 --steps 4 --out {out}") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert collect(f"Counter-v0 --policy control:broken --overwrite --out {out}") == 2
    assert len(load_transitions(out.split()[0])) == 2
    assert collect(f"Counter-v0 --steps 4 --overwrite --out {out}") == 0
    assert len(load_transitions(out.split()[0])) == 4
    assert [path.name for path in tmp_path.iterdir()] == [out.split()[0]]


def test_a_folder_of_other_things_is_never_replaced(collect, tmp_path):
    (tmp_path / "work/data").mkdir(parents=True)
    assert collect("Counter-v0 --format minari --overwrite --out work") == 2
    assert [path.name for path in (tmp_path / "work").rglob("*")] == ["data"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Pendulm-v1", "Pendulum"),
        ("Counter-v0 --steps 0", "--steps"),
        ("Counter-v0 --noise nan", "--noise"),
        ("Counter-v0 --env-kwargs [1]", "JSON object"),
        ('Counter-v0 --env-kwargs {"ende":1}', "ende"),
        ("Counter-v0 --policy runs/absent", "run folder"),
        ("Counter-v0 --policy control:absent", "control:absent"),
        ("Counter-v0 --policy control:broken", "returned nan"),
        ("CartPole-v1 --policy control:middle", "returned 50"),
        ("Counter-v0 --out log.csv", ".hdf5"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(line, message, collect, tmp_path, capsys):
    assert collect(f"--out log.h5 {line}") == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
