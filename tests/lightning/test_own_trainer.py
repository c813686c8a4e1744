"""What a Lightning user expects of a LightningModule, for every neural method."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import pgo2_lightning as pgo2
from pgo2_lightning.algorithms.registry import ALGORITHMS, name_of
from pgo2_lightning.datamodules.weighted import RecentRows
from pgo2_lightning.policies.actor import ActorPolicy

NEURAL = ["PGO2", "BC", "BCQ", "BEAR", "CQL", "IQL", "IQLearn", "O2RL", "PLOFF", "TD3BC"]
CASES = [(name, False) for name in NEURAL] + [(name, True) for name in NEURAL[:-1]]
PROBES = [[30.0], [50.0], [70.0]]


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(ours[key].equal(theirs[key]) for key in ours)


def test_every_neural_method_is_here():
    missing = ALGORITHMS.keys() - {name_of(getattr(pgo2, name)) for name in NEURAL}
    assert missing == {"pgo2_paper", "dagger", "lspi", "vi_lcb", "q_lcb"}


@pytest.mark.parametrize(("name", "discrete"), CASES)
def test_the_contract(name, discrete, new_data, small, trainer):
    method, data = getattr(pgo2, name), new_data(discrete, epoch_steps=6)
    assert (dry := trainer(fast_dev_run=True)).fit(method(data.spec, **small), data) is None
    assert dry.global_step == 1

    def callbacks():
        return [
            ModelCheckpoint("best", monitor="val/loss"),
            ModelCheckpoint("every", "{step}", every_n_train_steps=3, save_top_k=-1),
            EarlyStopping("val/loss", patience=5),
            LearningRateMonitor("step"),
            pgo2.ActionSolver(),
        ]

    def own_trainer():
        extras = {"logger": CSVLogger("."), "profiler": "simple", "enable_checkpointing": True}
        return trainer(max_steps=18, log_every_n_steps=3, callbacks=callbacks(), **extras)

    model, untrained = (method(data.spec, **small) for _ in range(2))
    assert same_weights(model, untrained)
    (whole := own_trainer()).fit(model, data)
    assert whole.global_step == 18 and isinstance(whole.optimizers[0], torch.optim.Adam)
    assert not same_weights(model.policy, untrained.policy)
    assert "backward" in whole.profiler.summary()
    table = pd.read_csv(Path(whole.logger.log_dir) / "metrics.csv")
    assert table["val/loss"].count() == 3 and table.filter(like="lr-Adam").count().min() == 6
    assert table.filter(regex="^loss/").count().max() == 6

    loaded = method.load_from_checkpoint("every/step=18.ckpt")
    assert same_weights(loaded, model) and loaded.hparams.model["width"] == 16
    assert np.array_equal(loaded.policy.act(PROBES), model.policy.act(PROBES))
    best = method.load_from_checkpoint(whole.checkpoint_callback.best_model_path)
    (again,) = trainer().validate(best, data, verbose=False)
    assert again["val/loss"] == pytest.approx(table["val/loss"].min(), rel=1e-4)

    for step in (6, 9):  # at an epoch's end, and inside one
        resumed = method.load_from_checkpoint("every/step=3.ckpt")
        trainer(max_steps=18).fit(resumed, data, ckpt_path=f"every/step={step}.ckpt")
        assert same_weights(resumed, model)

    mixed = method(data.spec, **small)
    trainer(max_steps=18, precision="bf16-mixed").fit(mixed, data)
    assert mixed.policy.is_finite() and not same_weights(mixed.policy, untrained.policy)
    assert same_weights(mixed, model) == (name == "PLOFF")  # which stays in float32


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_policy_is_good_and_validation_shows_it_learning(precision, new_data, trainer):
    data, own = new_data(), trainer(max_steps=300, precision=precision)
    model = pgo2.PGO2(data.spec, gamma=0.5, width=32, batch_size=64)
    (before,) = own.validate(model, data, verbose=False)
    own.fit(model, data)
    low, high = model.policy.act([[30.0], [70.0]])[:, 0]
    assert low > 90 and high < 10
    assert own.callback_metrics["val/loss"] < before["val/loss"] / 3


def test_early_stopping_ends_the_fit(new_data, small, trainer):
    data, rule = new_data(epoch_steps=5), EarlyStopping("val/loss", patience=2, min_delta=1e9)
    (own := trainer(max_steps=100, callbacks=[rule])).fit(pgo2.BC(data.spec, **small), data)
    assert own.global_step == 15


def test_rates_decay_and_stages_fit_within_the_trainers_steps(new_data, small, trainer):
    data = new_data()
    (own := trainer(max_steps=20)).fit(pgo2.PGO2(data.spec, lr=0.1, **small), data)
    last = 0.1 * (1 + np.cos(np.pi * 19 / 20)) / 2
    assert own.optimizers[0].param_groups[0]["lr"] == pytest.approx(last)
    (own := trainer(max_steps=24)).fit(pgo2.PLOFF(data.spec, **small), data)
    steps = [int(next(iter(adam.state.values()))["step"]) for adam in own.optimizers]
    assert steps == [20, 10, 4]  # the critic's, the actor's, and the metric's before them


@pytest.mark.parametrize("own_rows", [False, True])
def test_no_minibatch_holds_a_held_out_row(own_rows, new_data, small, trainer):
    class Rows(L.Callback):
        drawn = frozenset()

        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            self.drawn |= set(batch.stack[batch.rows].rows.tolist())

    data = new_data(batch_size=500)
    if own_rows:
        data = RecentRows(data.transitions, 5, action_low=0, action_high=100, batch_size=500)
    trainer(max_steps=20, callbacks=[rows := Rows()]).fit(pgo2.BC(data.spec, **small), data)
    held = data.is_held_out.numpy()
    assert rows.drawn == set(np.flatnonzero(~held))
    episodes = held.reshape(30, -1)
    assert episodes.all(1).sum() == episodes.any(1).sum() == 3


def test_a_log_of_one_episode_spares_a_piece(frame):
    log = pgo2.load_transitions(frame[frame.episode == 0].drop(columns="episode"))
    assert 0 < pgo2.OfflineDataModule(log, held_out=0.25).is_held_out.sum() <= len(log) / 4


class Clone(pgo2.Baseline):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.policy = ActorPolicy(inputs.units, inputs.model)
        self.optimizer = self.adam(self.policy.parameters())

    def update(self, batch, noise, step):
        loss = (self.policy.network(batch.states)[0].tanh() - batch.actions).square().mean()
        return {"loss/mine": self.descend(self.optimizer, self.algo.options["weight"] * loss)}


class Hooked(pgo2.PGO2):
    pass


class MyCQL(pgo2.CQL):
    pass


def test_a_class_of_ones_own_is_built_and_loaded_alike(new_data, small, trainer):
    data = new_data()
    model = Clone(data.spec, options={"weight": 2}, **small)
    (own := trainer(max_steps=3)).fit(model, data)
    own.save_checkpoint("own.ckpt")
    assert same_weights(Clone.load_from_checkpoint("own.ckpt"), model)
    assert Clone.load_from_checkpoint("own.ckpt", lr=0.5).adams[0].param_groups[0]["lr"] == 0.5
    assert Hooked(data.spec).hparams.offline == pgo2.PGO2(data.spec).hparams.offline
    with pytest.raises(pgo2.UserError, match="DiscreteCQL"):
        MyCQL(new_data(discrete=True).spec)


def test_seed_everything_seeds_it(new_data, monkeypatch):
    spec = new_data().spec
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    L.seed_everything(7, verbose=False)
    assert same_weights(pgo2.BC(spec), pgo2.BC(spec, seed=7))
    assert not same_weights(pgo2.BC(spec), pgo2.BC(spec, seed=0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"gamma": 1}, "below 1"),
        ({"lr": "fast"}, "offline.lr cannot be 'fast'"),
        ({"model": {"wdth": 8}}, "Did you mean 'model.width'"),
        ({"model": 8}, "is a section"),
    ],
)
def test_a_wrong_setting_is_named(settings, message, new_data):
    with pytest.raises(pgo2.UserError, match=message):
        pgo2.PGO2(new_data().spec, **settings)


def test_other_slips_are_named(new_data, small, trainer):
    data = new_data()
    log, model = data.transitions, pgo2.BC(data.spec, **small)
    for message, slip in {
        "data.spec": lambda: pgo2.PGO2(data),
        "action_low and action_high": lambda: pgo2.OfflineDataModule(log).spec,
        "row": lambda: pgo2.OfflineDataModule(log, action_low=0, action_high=1),
        "built for the space": lambda: trainer(max_steps=1).fit(model, new_data(discrete=True)),
        "float32": lambda: trainer(max_steps=1, precision="bf16-true").fit(model, data),
        "so far|seen|far": lambda: model.policy.act([-9999.0]),
    }.items():
        with pytest.raises(pgo2.UserError, match=message):
            slip()


class ReversedValve(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1e3, 1e3, (1,)), gym.spaces.Box(0, 100, (1,))
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.age = self.np_random.uniform(30, 70), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        self.level -= (float(action[0]) - 50) / 5
        return np.float32([self.level]), -abs(self.level - 50) / 10, False, self.age == 3, {}


def test_the_query_callback_adapts_to_a_changed_plant(new_data, trainer):
    data, env = new_data(), ReversedValve()
    sizes = {"dynamics": {"width": 16, "steps": 300, "policy_steps": 0}, "fit_steps": 100}
    model = pgo2.PGO2(data.spec, gamma=0.5, width=32, batch_size=64, **sizes)
    trainer(max_steps=200, callbacks=[asker := pgo2.OnlineQueries(env, 12)]).fit(model, data)
    assert env.steps == 12 and asker.verdict.accepted
    assert model.policy.act([30.0]) > 70 and asker.policy.act([30.0]) < 30


def test_the_query_callback_asks_nothing_twice(new_data, small, trainer):
    data, env = new_data(), ReversedValve()

    def fit(queries, ckpt_path=None, **arguments):
        asker = pgo2.OnlineQueries(env, queries)
        own = trainer(callbacks=[asker], **{"max_steps": 4} | arguments)
        own.fit(pgo2.IQL(data.spec, **small), data, ckpt_path=ckpt_path)
        return own, asker

    fit(3, fast_dev_run=True)
    assert env.steps == 0
    own, asker = fit(3)
    assert env.steps == 3 and not same_weights(asker.policy, own.lightning_module.policy)
    own.save_checkpoint("end.ckpt")
    with pytest.raises(pgo2.UserError, match="earlier fit's queries"):
        fit(3)
    fit(5, "end.ckpt", max_steps=6, default_root_dir="elsewhere")
    assert env.steps == 5


def test_the_query_callback_goes_on_after_a_crash_and_minds_its_journal(frame, small, trainer):
    class Breaks(ReversedValve):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (np.nan if self.steps == 2 else 1), *rest

    log, env = pgo2.load_transitions(frame, reward="next_obs_level / 100"), Breaks()
    data = pgo2.OfflineDataModule(log, action_low=0, action_high=100)

    def fit(ckpt_path=None, **settings):
        callbacks = [asker := pgo2.OnlineQueries(env, 4), ModelCheckpoint("fit", "end")]
        own = trainer(max_steps=4, callbacks=callbacks, enable_checkpointing=True)
        own.fit(pgo2.IQL(data.spec, **small, **settings), data, ckpt_path=ckpt_path)
        return asker

    with pytest.raises(pgo2.UserError, match="diverged"):
        fit(lr=1e30, actor_lr=1e30)
    assert env.steps == 0
    Path("fit/end.ckpt").unlink()
    with pytest.raises(pgo2.UserError, match="not all finite"):
        fit()
    assert fit("fit/end.ckpt").policy is not None and env.steps == 4
    last = json.loads(Path("journal.json").read_text())["queries"][-1]
    assert last["reward"] == pytest.approx(last["next_observation"][0] / 100)
    Path("journal.json").rename("moved.json")
    with pytest.raises(pgo2.UserError, match="which is gone"):
        fit("fit/end.ckpt")


def test_another_log_is_fitted_only_through_a_loaded_module(frame, new_data, small, trainer):
    def data_of(table, high=100):
        return pgo2.OfflineDataModule(pgo2.load_transitions(table), action_low=0, action_high=high)

    (own := trainer(max_steps=4)).fit(pgo2.PGO2(new_data().spec, **small), new_data())
    own.save_checkpoint("first.ckpt")
    far = data_of(
        frame.assign(obs_level=frame.obs_level + 900, action=50.0, reward=frame.reward * 2)
    )
    for data, message in ((far, "another log"), (data_of(frame, 400), "built for the space")):
        with pytest.raises(pgo2.UserError, match=message):
            trainer(max_steps=8).fit(pgo2.PGO2(data.spec, **small), data, ckpt_path="first.ckpt")
    model = pgo2.PGO2.load_from_checkpoint("first.ckpt", policy_steps=0)
    with pytest.raises(pgo2.UserError, match="action_names"):
        trainer(max_steps=4).fit(model, data_of(frame.rename(columns={"action": "action_b"})))
    trainer(max_steps=4).fit(model, far)
    pgo2.QueryCampaign.create("a", model, far.transitions)
    assert pgo2.load_policy("a").act([950]) == model.policy.act([950])


def test_two_ranks_agree_under_plain_ddp(frame, tmp_path):
    frame.to_csv(tmp_path / "log.csv", index=False)
    script = Path(__file__).with_name("two_ranks.py")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=400
    )
    assert done.returncode == 0, done.stderr.decode()
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    assert first.pop("steps") == 3 and second.pop("steps") == 0
    assert not first.pop("rows").equal(second.pop("rows"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert pgo2.PGO2.load_from_checkpoint(tmp_path / "PGO2.ckpt").policy.act([50.0]).shape == (1,)
