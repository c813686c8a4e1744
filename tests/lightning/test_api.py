"""Runs made from Python."""

import json

import lightning as L
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import pgo2_lightning as pgo2
from pgo2_lightning.cli.main import main
from pgo2_lightning.datamodules.weighted import RecentRows

TINY = ["offline.steps=8", "model.width=8", "dynamics.policy_steps=0", "report.plots=false"]
BOUNDS = ["task.action_low=0", "task.action_high=100"]
PROBES = np.float32([[30.0], [50.0], [70.0]])

pytestmark = pytest.mark.usefixtures("trainer")  # for its working directory


def test_a_dataframe_trains_what_the_command_trains_from_its_file(frame, tmp_path):
    frame.to_csv("log.csv", index=False)
    assert main(["train", "task=custom", "data.path=log.csv", "run.dir=a", *TINY, *BOUNDS]) == 0
    bounds = {"action_low": 0, "action_high": 100}
    for log in (frame, "log.csv", tmp_path / "log.csv", pgo2.load_transitions(frame)):
        run = pgo2.train(log, *TINY, task=bounds)
        assert np.array_equal(run.policy.act(PROBES), pgo2.load_policy("a").act(PROBES))
        assert (
            run.results["offline"] == json.loads((run.dir / "results.json").read_text())["offline"]
        )
    assert pgo2.QueryCampaign(run).ask([40]).query == 1


def test_a_run_stopped_in_python_resumes_without_its_dataframe(frame):
    class Stop(L.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            import signal

            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        pgo2.train(frame, *TINY, *BOUNDS, "run.dir=a", callbacks=[Stop()])
    with pytest.raises(pgo2.UserError, match="another log"):
        pgo2.train(frame[:300], "run.dir=a", resume=True)
    resumed, whole = pgo2.train("run.dir=a", resume=True), pgo2.train(frame, *TINY, *BOUNDS)
    assert np.array_equal(resumed.policy.act(PROBES), whole.policy.act(PROBES))


def test_trainer_arguments_pass_through(frame):
    def train(*settings):
        return pgo2.train(frame, *TINY, *BOUNDS, "report.every=2", *settings)

    csv = "trainer.logger=lightning.pytorch.loggers.CSVLogger", "trainer.logger.name=tables"
    run = train(*csv, "trainer.max_steps=10", "offline.held_out=0.1", "trainer.profiler=simple")
    table = pd.read_csv(run.dir / "tables/version_0/metrics.csv")
    assert table["loss/q"].count() == table["val/loss"].count() == 5
    assert run.results["offline"]["steps"] == 10 and not (run.dir / "tensorboard").exists()
    plain, mixed = train("trainer.logger=false"), train("trainer.precision=bf16-mixed")
    assert not np.array_equal(plain.policy.act(PROBES), mixed.policy.act(PROBES))
    assert train("trainer.fast_dev_run=true").results["offline"]["steps"] == 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.precison=16", "Did you mean 'trainer.precision'"),
        ("trainer.precision=7", "Lightning refuses"),
        ("trainer.precision=bf16-true", "float32"),
        ("trainer.logger=csv", "module.Class"),
        ("trainer.default_root_dir=x", "run.dir"),
        ("trainer.gradient_clip_val=1", "on_before_optimizer_step"),
    ],
)
def test_a_wrong_trainer_argument_is_refused_before_a_folder_is_made(
    setting, message, frame, tmp_path
):
    with pytest.raises(pgo2.UserError, match=message):
        pgo2.train(frame, *TINY, *BOUNDS, "run.dir=a", setting)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(("name", "discrete"), [("PGO2", False), ("O2RL", False), ("CQL", True)])
def test_a_trained_module_becomes_a_campaign(name, discrete, new_data, small, trainer):
    method, data = getattr(pgo2, name), new_data(discrete)
    settings = {"dynamics": {"policy_steps": 0, "steps": 20}, "fit_steps": 5}
    (own := trainer(max_steps=8)).fit(model := method(data.spec, **small, **settings), data)
    own.save_checkpoint("model.ckpt")
    answers = []
    for run, module in {"a": model, "b": method.load_from_checkpoint("model.ckpt")}.items():
        campaign = pgo2.QueryCampaign.create(run, module, data.transitions, queries=60)
        assert np.array_equal(pgo2.load_policy(run).act(PROBES), model.policy.act(PROBES))
        assert campaign.status().budget == 60
        for number in (1, 2):
            campaign.ask([40 + number])
            campaign.tell(number, reward=-1, next_observation=[45])
        answers.append((campaign.adapt().reason, pgo2.load_policy(run).act(PROBES).tolist()))
    assert answers[0] == answers[1]
    again = method.load_from_checkpoint("a/checkpoints/offline.ckpt")
    assert np.array_equal(again.policy.act(PROBES), model.policy.act(PROBES))
    assert main(["train", "run.dir=a", "resume=true"]) == 0


def test_a_campaign_takes_limits_and_refuses_the_wrong_log(frame, new_data, small, trainer):
    data = new_data()
    trainer(max_steps=8).fit(model := pgo2.PGO2(data.spec, **small, dynamics={"steps": 20}), data)
    with pytest.raises(pgo2.UserError, match="another log"):
        pgo2.QueryCampaign.create("a", model, pgo2.load_transitions(frame[:100]))
    pgo2.QueryCampaign.create("a", model, data.transitions, limits={"low": 55, "high": 60})
    actions = pgo2.load_policy("a").act(PROBES)
    assert ((actions >= 55) & (actions <= 60)).all()
    with pytest.raises(pgo2.UserError, match="already in use"):
        pgo2.QueryCampaign.create("a", model, data.transitions)


def test_only_a_sound_fit_becomes_a_campaign_and_a_stopped_one_keeps_it(new_data, small, trainer):
    model = pgo2.IQL((data := new_data()).spec, **small)
    with pytest.raises(pgo2.UserError, match="not been fitted"):
        pgo2.QueryCampaign.create("a", model, data.transitions)
    trainer(max_steps=4).fit(model, data)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pgo2_lightning.runs.offline.save", lambda *_: 1 / 0)
        pgo2.QueryCampaign.create("a", model, data.transitions)
    run = pgo2.train("run.dir=a", resume=True)
    assert run.results["offline"]["steps"] == 4
    assert np.array_equal(run.policy.act(PROBES), model.policy.act(PROBES))
    next(model.policy.parameters()).data.fill_(np.nan)
    with pytest.raises(pgo2.UserError, match="diverged"):
        pgo2.QueryCampaign.create("b", model, data.transitions)


def test_train_takes_classes_and_objects(frame):
    logger, timer = L.pytorch.loggers.CSVLogger("mine"), L.pytorch.callbacks.Timer()
    given = {"algo": pgo2.IQL, "datamodule": RecentRows, "trainer": {"logger": logger}}
    run = pgo2.train(frame, *TINY, *BOUNDS, callbacks=timer, **given)
    assert run.results["algo"] == "iql" and timer.time_elapsed() > 0
    assert "loss/q" in pd.read_csv(f"{logger.log_dir}/metrics.csv")
    with pytest.raises(pgo2.UserError, match="the Trainer's"):
        pgo2.train(frame, max_steps=3)


def test_the_length_of_a_runs_fit_is_fixed_when_it_starts(frame):
    class Kill(L.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            assert batch.step != 11

    longer = *TINY, *BOUNDS, "trainer.max_epochs=2", "run.checkpoint_every=5"
    with pytest.raises(AssertionError):
        pgo2.train(frame, *longer, "run.dir=a", callbacks=[Kill()])
    with pytest.raises(pgo2.UserError, match="cannot resume"):
        pgo2.train("run.dir=a", "trainer.max_epochs=3", resume=True)
    resumed, whole = pgo2.train("run.dir=a", resume=True), pgo2.train(frame, *longer)
    assert resumed.results["offline"]["steps"] == 16
    assert np.array_equal(resumed.policy.act(PROBES), whole.policy.act(PROBES))


def test_a_campaign_reads_a_later_log_as_the_first_was_read(frame, small, trainer):
    table = frame.rename(columns={"obs_level": "level", "action": "valve"}).drop(columns="reward")
    columns, reward = {"observations": ["level"], "actions": ["valve"]}, "-abs(next_level - 50)"
    log = pgo2.load_transitions(table, columns=columns, reward=reward, where="level < 90")
    data = pgo2.OfflineDataModule(log, action_low=0, action_high=100)
    trainer(max_steps=8).fit(
        model := pgo2.PGO2(data.spec, fit_steps=5, dynamics={"steps": 20}, **small), data
    )
    campaign = pgo2.QueryCampaign.create("a", model, log)
    campaign.ask([40])
    campaign.tell(1, next_observation=[47])
    assert campaign.status().queries[0]["reward"] == -3
    table[:300].to_csv("later.csv", index=False)
    campaign.update("later.csv")
    assert len(campaign.status().updates) == 1


@pytest.mark.parametrize("kind", ["text", "two", "from 1"])
def test_any_discrete_actions_pass_through_a_module(kind, frame, small, trainer):
    table, number = frame.drop(columns="action"), (frame.action // 34).astype(int)
    stated, wanted = {}, {"low", "mid", "high"}
    if kind == "text":
        table["action"] = number.map(dict(enumerate(wanted)))
    elif kind == "two":
        table["action_a"], table["action_b"] = number + 1, frame.index % 2
        stated, wanted = {"action_count": [3, 2]}, {1, 2, 3}
    else:
        table["action"], stated, wanted = number + 1, {"action_count": 3}, {1, 2, 3}
    data = pgo2.OfflineDataModule(log := pgo2.load_transitions(table), **stated)
    trainer(max_steps=4).fit(model := pgo2.IQL(data.spec, **small), data)
    pgo2.QueryCampaign.create("a", model, log)
    action = pgo2.load_policy("a").act([40])
    assert np.ravel(action)[0] in wanted and np.array_equal(action, model.policy.act([40]))


def test_a_policy_exports_itself(new_data, small):
    policy = pgo2.IQL(new_data().spec, **small).policy
    assert policy.export("policy.onnx").beyond_tolerance == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    (actions,) = session.run(None, {"observations": np.vstack([PROBES, np.float32([[-9999]])])})
    assert actions[:3] == pytest.approx(policy.act(PROBES), abs=1e-3) and np.isnan(actions[3])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["pgo2"])
    assert metadata["observation_names"] == ["obs_level"]
    with pytest.raises(pgo2.UserError, match="onnx"):
        policy.export("policy.txt")
