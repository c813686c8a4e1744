"""The ways to use `pgo2 train`, each run to its end."""

import shlex
import warnings

import numpy as np
import pytest

from pgo2_lightning import load_policy, load_transitions

STOCK = "lightning.pytorch.callbacks"


@pytest.mark.parametrize("task", ["Tank", "GearedTank", "Corridor"])
@pytest.mark.parametrize(
    ("strategy", "final_fit", "fit_steps"),
    [
        ("pseudometric", "lessons", None),
        ("q_greedy", "td_queries", 4),
        ("random", "none", 0),
        ("euclidean", "td", 4),
    ],
)
def test_every_strategy_and_final_fit_runs(task, strategy, final_fit, fit_steps, lab, finished):
    settings = f"online.strategy={strategy}", f"online.final_fit={final_fit}", "online.queries=9"
    assert lab.train(task, *settings, f"offline.from_run={finished(task).run}") == 0
    queries, online = lab.json("journal.json")["queries"], lab.json("results.json")["online"]
    assert len(queries) == len(lab.steps()) == online["queries"] == 9
    assert online["steps"] - 9 in ((0, 4) if fit_steps is None else (fit_steps,))
    anchored = strategy in ("pseudometric", "euclidean")
    assert {query["anchor_row"] is not None for query in queries} == {anchored}


@pytest.mark.parametrize(
    ("task", "size", "low", "high"),
    [("DictTank", 3, 0, 100), ("Corridor", 1, 1, 3), ("GearedTank", 2, 5, 7)],
)
def test_the_environment_is_seen_as_collect_logged_it(task, size, low, high, finished):
    lab = finished(task, "evaluation.episodes=2", "online.queries=4")
    logged = np.load(lab.run / "log.npz")["observations"]
    asked = np.array([query["next_observation"] for query in lab.json("journal.json")["queries"]])
    assert logged.shape[1] == asked.shape[1] == size
    whole = [(rows == rows.round()).all(0).tolist() for rows in (logged, asked)]
    assert whole[0] == whole[1]  # the discrete parts lie in the same columns
    actions = load_policy(lab.run).act(logged)
    assert low <= actions.min() <= actions.max() <= high
    assert lab.json("results.json")["online"]["return"] < 0.1


def test_a_users_strategy_and_datamodule_are_used(lab):
    strategy = "online.strategy=lab_parts.Constant", "online.strategy.action=[12.5]"
    rows = "datamodule=lab_parts.FirstRows", "datamodule.rows=3", "callbacks.w=lab_parts.Watch"
    assert lab.train("Tank", *strategy, *rows, "online.avoid_repeats=false") == 0
    assert lab.steps() == 12 * ["0 [12.5]"]
    assert {row for line in lab.lines("watch-0.jsonl")[:12] for row in line["rows"]} == {0, 1, 2}


def test_from_run_skips_training_and_ends_the_same(lab, finished, capsys):
    source = finished("Tank")
    assert lab.train("Tank", f"offline.from_run={source.run}", "model.width=8") == 2
    assert "model.width=16" in capsys.readouterr().err
    assert lab.train("Tank", f"offline.from_run={source.run}") == 0
    assert "loss/q" in set(source.events().Tags()["scalars"]) - set(lab.events().Tags()["scalars"])
    assert lab.outcome() == source.outcome()


@pytest.mark.parametrize("task", ["Tank", "Corridor"])
def test_the_control_spends_nothing(task, lab):
    assert lab.train(task, "online.control=true") == 0
    online = lab.json("results.json")["online"]
    assert (online["queries"], online["steps"], lab.steps()) == (0, 16, [])
    assert not (lab.run / "journal.json").exists()


def test_without_an_environment_training_stops_at_the_offline_policy(lab, capsys):
    space = "task.env_id=null", "task.action_low=[0]", "task.action_high=[100]"
    assert lab.train("Tank", *space, "run.dir=my runs/a,b ${x}") == 0
    lab.run = lab.path / "my runs/a,b ${x}"
    results = lab.json("results.json")
    assert (results["offline"]["return"], results["online"]["queries"]) == (None, 0)
    assert "pgo2 ask 'my runs/a,b ${x}'" in capsys.readouterr().out
    assert lab.command("train", "run.dir=my runs/a,b ${x}", "resume=true") == 0


def test_a_stopped_sweep_goes_on_with_the_command_that_it_printed(lab, finished, capsys):
    stop = "callbacks.s={_target_:lab_parts.Interrupt,how:SIGINT,phase:online,step:3}"
    assert lab.train("Tank", "--multirun", "seed=0,1", "run.dir=null", stop) == 130
    for status in (130, 0):
        command = shlex.split(capsys.readouterr().err.partition("Go on with: pgo2")[2])
        assert lab.command(*command) == status
    (root,) = (lab.path / "runs").iterdir()
    assert len(lab.steps()) == 24
    for name, whole in (("0_seed-0", finished("Tank")), ("1_seed-1", finished("Tank", "seed=1"))):
        lab.run = root / name
        assert lab.outcome() == whole.outcome()


def test_a_sweep_with_a_used_folder_starts_nothing(lab):
    (lab.run / "1_seed-1").mkdir(parents=True)
    (lab.run / "1_seed-1/notes.txt").touch()
    assert lab.train("Tank", "--multirun", "seed=0,1") == 2
    assert not (lab.run / "0_seed-0").exists()


def test_collect_records_a_runs_own_actions(lab, finished):
    run = finished("DictTank", "evaluation.episodes=2", "online.queries=4").run
    arguments = "lab_envs:DictTank-v0", f"--policy={run}", "--steps=20", "--out=own.hdf5"
    assert lab.command("collect", *arguments) == 0
    log = load_transitions(lab.path / "own.hdf5")
    np.testing.assert_allclose(log.actions, load_policy(run).act(log.observations), atol=0.01)


def test_early_stopping_is_asked_at_each_report(lab, capsys):
    rule = f"_target_:{STOCK}.EarlyStopping,monitor:loss/q,min_delta:1e6,patience:2"
    idle = f"callbacks.b={{_target_:{STOCK}.EarlyStopping,monitor:loss/qq}}"
    assert lab.train("Tank", "offline.steps=40", f"callbacks.a={{{rule}}}", idle) == 0
    results = lab.json("results.json")
    # The first report sets the best value, and the next two fail to better it.
    assert (results["offline"]["steps"], results["online"]["queries"]) == (12, 12)
    assert capsys.readouterr().err == "EarlyStopping watched 'loss/qq', which was never logged.\n"


def test_stock_callbacks_run_and_change_nothing(lab, finished):
    names = "ModelCheckpoint", "LearningRateMonitor", "TQDMProgressBar", "Timer"
    settings = [f"callbacks.{name}={STOCK}.{name}" for name in names]
    assert lab.train("Tank", *settings, "callbacks.ModelCheckpoint.dirpath=kept") == 0
    assert lab.outcome() == finished("Tank").outcome()
    assert list((lab.path / "kept").glob("*.ckpt"))
    assert any(tag.startswith("lr-Adam") for tag in lab.events().Tags()["scalars"])


def test_a_callback_whose_state_could_not_be_read_back_is_named(lab, capsys):
    assert lab.train("Tank", "callbacks.a=lab_parts.KeepsAnArray") == 2
    assert "KeepsAnArray.state_dict()" in capsys.readouterr().err


def test_divergence_is_said_plainly_and_saves_no_policy(lab, capsys):
    assert lab.train("Tank", "offline.lr=1e30") == 2
    assert "diverged" in capsys.readouterr().err
    assert not (lab.run / "policies").exists()


def test_a_stopped_and_resumed_run_warns_of_nothing(lab, capfd):
    lab.settings("Tank")
    stop = "callbacks.s={_target_:lab_parts.Interrupt,how:SIGINT,phase:%s,step:3}"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert lab.train("Tank", stop % "offline") == 130
        assert lab.resume(stop % "online") == 130
        capfd.readouterr()
        assert lab.resume("report.progress=true") == 0
    assert [str(warning.message) for warning in caught] == []
    lines = {line.split(":")[0].strip() for line in capfd.readouterr().err.splitlines()}
    assert lines - {""} == {"queries", "final fit"}
