"""A log that is handed over from Python, or read by the user's own function."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pgo2_lightning import Transitions, UserError, load_transitions
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.digest import files_digest
from pgo2_lightning.data.loading import load_configured
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.errors import Untrusted
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.custom import CustomTask, with_stated_actions
from pgo2_lightning.tasks.gridworld import GridTask

RANDOM, ROWS = np.random.default_rng(0), np.arange(60)
FRAME = pd.DataFrame(
    {"obs": RANDOM.normal(60, 1, 60).round(2), "action": ROWS % 4 + 1, "reward": ROWS / 4}
)
VALVE = {"action_low": [0], "action_high": [100]}


def custom(data=None, **settings):
    return CustomTask(TaskConfig(**settings), 0, 0, data)


def test_a_dataframe_of_an_exports_text_reads_as_its_file_does(tmp_path, assert_same):
    export = pd.DataFrame(
        {
            "Zeit": pd.date_range("2026-03-02", periods=60, freq="min").strftime("%d.%m.%Y %H:%M"),
            "TT": [f"{heat:.3f}".replace(".", ",") for heat in FRAME.obs],
            "FV": [f"{valve}%" for valve in FRAME.action],
            "Mode": np.where(ROWS // 10 == 2, "MAN", "AUTO"),
            "done": np.where(ROWS == 40, "yes", "no"),
        }
    )[::-1]
    export.to_csv(tmp_path / "log.csv", sep=";", index=False)
    settings = {"where": 'Mode == "AUTO"', "reward": "-abs(next_TT - 60)", "decimal": "comma"}
    settings |= {"columns": {"observations": ["TT"], "actions": ["FV"]}, "day_first": True}
    log = load_transitions(export, **settings)
    assert_same(log, load_transitions(tmp_path / "log.csv", **settings))
    assert (len(log), log.terminated.sum()) == (48, 1)
    assert log.observations[0, 0] == np.float32(FRAME.obs[0])
    with pytest.raises(UserError, match="Did you mean 'drop_bad_rows'"):
        load_transitions(export, drop_bad_row=True)


@pytest.mark.parametrize("ready", [False, True], ids=["DataFrame", "Transitions"])
@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ({}, VALVE),
        ({}, {"action_count": 4}),
        ({"action": np.resize(["ON", "OFF"], 60)}, VALVE),
        ({"action": np.resize(["call", "mail", "wait"], 60)}, {}),
        (
            {"action": None, "action_a": ROWS % 3 + 1, "action_b": ROWS % 2},
            {"action_count": [3, 2]},
        ),
        ({"obs_region": np.resize(["north", "west"], 60)}, VALVE),
    ],
)
def test_a_task_takes_a_log_in_place_of_its_file(change, settings, ready, tmp_path, assert_same):
    frame = FRAME.assign(**change).dropna(axis=1)
    frame.to_csv(tmp_path / "log.csv", index=False)
    filed, given = custom(DataConfig(str(tmp_path / "log.csv")), **settings), custom(**settings)
    expected, log = filed.read_log(), given.read_log(load_transitions(frame) if ready else frame)
    assert_same(log, expected)
    assert (given.space, given.settled()) == (filed.space, filed.settled())
    assert (log.observation_names, log.action_names) == (
        expected.observation_names,
        expected.action_names,
    )


def test_a_given_log_has_the_same_checks():
    log, narrow = load_transitions(FRAME), custom(action_low=[0], action_high=[3])
    for source in (FRAME, log):
        with pytest.raises(UserError, match="row 3, column 'action': the action 4 is outside"):
            narrow.read_log(source)
    with pytest.raises(UserError, match="like a clock"):
        custom(**VALVE).read_log(load_transitions(FRAME.assign(obs=ROWS)))
    for change, message in (
        ({"rewards": np.where(ROWS[:-1] == 7, np.nan, 0)}, "row 7: rewards are not finite"),
        ({"actions": log.actions[:5]}, "a row for each step"),
    ):
        with pytest.raises(UserError, match=message):
            custom(**VALVE).read_log(replace(log, **change))
    with pytest.raises(UserError, match="already read"):
        custom(DataConfig(where="obs > 60"), **VALVE).read_log(log)
    assert (custom(DataConfig(reward="2"), **VALVE).read_log(log).rewards == 2).all()


def test_a_built_in_task_takes_transitions_made_by_hand(assert_same):
    task = GridTask(TaskConfig(log_rows=100), 100)
    log = task.make_log()
    arrays = log.observations, log.actions, log.rewards, log.next_observations
    plain = Transitions(*(a.astype(float) for a in arrays), 1 * log.terminated, 1 * log.truncated)
    assert_same(task.read_log(plain), log)


def test_a_log_that_was_read_with_no_bounds_is_held_to_them_later():
    log, space = with_stated_actions(load_transitions(FRAME), 0, 100, None)
    assert (space, log.actions.shape, log.actions.dtype) == (BoxActions((0,), (100,)), (59, 1), "f")
    assert with_stated_actions(load_transitions(FRAME), None, None, 4)[1] == DiscreteActions(4, 1)
    with pytest.raises(UserError, match="action_low and action_high, or action_count"):
        with_stated_actions(log, None, None, None)


def test_a_reader_of_the_users_own(tmp_path, capsys, assert_same):
    FRAME.to_feather(path := tmp_path / "log.feather")
    with pytest.raises(UserError, match=r"data\.reader="):
        load_transitions(path)
    assert_same(load_transitions(path, reader="pandas.read_feather"), load_transitions(FRAME))
    assert (
        main(["inspect", str(tmp_path / "*.feather"), "data.reader=pandas.read_feather", "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["transitions"] == 59
    with pytest.raises(UserError, match=r"log\.feather is cut short, damaged or not what data"):
        load_transitions(path, reader="pandas.read_parquet")


def test_a_reader_is_trusted_only_with_the_path_that_it_was_given(tmp_path):
    for name in ("ours", "theirs"):
        FRAME.to_pickle(tmp_path / name)
    load_transitions(tmp_path / "ours", reader="pandas.read_pickle")
    stored = DataConfig(str(tmp_path / "ours"), ColumnsConfig(), reader="pandas.read_pickle")
    assert len(load_configured(stored)) == 59
    with pytest.raises(Untrusted):
        load_configured(replace(stored, path=str(tmp_path / "theirs")))


def test_the_digest_covers_the_files_that_are_read(table, tmp_path):
    first, second = table("1", "a.csv"), table("2", "b.csv")
    names = f"[{first}, {second}]", f"{tmp_path}/*.csv", str(tmp_path)
    (before,) = set(map(files_digest, names))
    second.write_text("3")
    assert before not in map(files_digest, names)
    assert files_digest("maze2d-umaze-v1") is None
