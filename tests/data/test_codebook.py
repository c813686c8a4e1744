"""Text and several discrete actions go in as the user has them, and come out so."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.storage import open_log, save_log
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.custom import CustomTask

ROWS = np.arange(60)
LOAD = np.random.default_rng(0).random(60).round(2)
OFFERS = pd.DataFrame(
    {
        "obs_region": np.resize(["south", "north", "west"], 60),
        "obs_load": LOAD,
        "obs_pump": np.resize(["ON", "OFF"], 60),
        "action": np.resize(["none", "call", "coupon", "none"], 60),
        "reward": 1,
        "done": 1,
    }
)
SWITCHES = OFFERS[["obs_load", "reward", "done"]].assign(
    action_fans=ROWS % 3 + 1, action_pump=ROWS % 2
)


@pytest.fixture
def read(tmp_path):
    def through_a_task(frame, spaces=None, **settings):
        frame.to_csv(tmp_path / "log.csv", index=False)
        task = CustomTask(
            TaskConfig(**settings), 0, 0, DataConfig(str(tmp_path / "log.csv")), spaces
        )
        return task.read_log(), task

    return through_a_task


def test_text_becomes_numbers_and_comes_back(read, assert_same):
    log, task = read(OFFERS)
    assert_same(log, load_transitions(OFFERS))
    assert log.observation_names == (
        *("obs_region=north", "obs_region=south", "obs_region=west", "obs_load", "obs_pump"),
    )
    assert log.observations[:2, [0, 1, 2, 4]].tolist() == [[0, 1, 0, 1], [1, 0, 0, 0]]
    assert (log.actions[:4].tolist(), task.space) == ([2, 0, 1, 2], DiscreteActions(3))

    book = Codebook.from_dict(json.loads(json.dumps(task.settled()))["codebook"])
    assert book == log.codebook and book.codes_actions
    assert book.observation_columns == ("obs_region", "obs_load", "obs_pump")
    seen = {"obs_pump": "ON", "obs_region": "west", "obs_load": 0.5}
    for given in (seen, ["West", "0.5", "on"], ["west", 0.5, 1]):
        assert book.encode_observation(given) == [0, 0, 1, 0.5, 1]
    assert book.decode_observation([0, 0, 1, 0.5, 1]) == seen
    assert (book.encode_action("coupon"), book.decode_action(1)) == (1, {"action": "coupon"})
    with pytest.raises(UserError, match=r"'east' is not a value.*'north', 'south', 'west'"):
        book.encode_observation(["east", 0.5, "ON"])

    spaces = {"actions": {"count": 3}, "observation_shape": [5], **task.settled()}
    assert (read(OFFERS[::12], spaces)[0].observations == log.observations[::12]).all()


def test_several_discrete_actions_are_one(read):
    log, task = read(SWITCHES, action_count=[3, 2])
    book = log.codebook
    assert task.space == DiscreteActions(6)
    assert book.action_values == [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)]
    assert (log.actions == ROWS % 3 * 2 + ROWS % 2).all()
    assert book.encode_action([3.0, "0"]) == book.encode_action(book.decode_action(4)) == 4
    for settings, message in (
        (
            {"action_count": [2, 2], "action_low": [1, 0]},
            "row 4.*'3', in 'action_fans', is not one",
        ),
        ({"action_count": [3, 2, 2]}, "2 action columns"),
        ({"action_count": [300, 20]}, "1,000 combinations"),
        ({}, "task.action_count"),
    ):
        with pytest.raises(UserError, match=message):
            read(SWITCHES, **settings)


def test_one_bound_serves_every_action_and_a_switch_among_them_is_a_number(read):
    frame = SWITCHES.assign(action_pump=OFFERS.obs_pump)
    log, task = read(frame, action_low=[0], action_high=[5])
    assert task.space == BoxActions((0, 0), (5, 5)) and not log.codebook and not task.settled()
    assert log.actions[:2].tolist() == [[1, 1], [2, 0]]
    assert read(frame, action_low=[0], action_high=[5, 1])[1].space == BoxActions((0, 0), (5, 1))


def test_a_formula_reads_text_and_each_of_several_actions():
    frame = OFFERS.rename(columns={"action": "action_offer"}).assign(action_fans=ROWS % 3 + 1)
    text = '(obs_region == "north") + 10 * (action_offer != "none") + 100 * action_fans * obs_pump'
    log = load_transitions(frame, reward=text)
    assert log.rewards[:3].tolist() == [100, 11, 310]
    formula = RewardFormula(text, log.observation_names, log.action_names, log.codebook)
    step = torch.tensor(log.observations), torch.tensor(log.actions[:, None])
    assert formula(*step, *step, xp=torch).tolist() == log.rewards.tolist()


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("obs_load", OFFERS.obs_load.astype(str).mask(ROWS % 20 == 0, "Bad Input")),
        ("obs_load", OFFERS.obs_load.astype(str).mask(ROWS < 45, "I/O Timeout")),
        ("obs_load", [f"{row % 4} kg" for row in ROWS]),
        ("obs_pump", OFFERS.obs_pump.mask(ROWS == 0, "Bad")),
        ("obs_region", OFFERS.obs_region.mask(ROWS == 0, "#REF!")),
        ("obs_region", OFFERS.obs_region.mask(ROWS == 0, "")),
    ],
)
def test_stray_words_are_bad_rows_and_not_categories(column, cells, read):
    with pytest.raises(UserError, match=rf"row 2, column '{column}"):
        read(OFFERS.assign(**{column: cells}))


def test_spellings_of_a_category_are_one(read):
    frame = OFFERS.assign(obs_region=OFFERS.obs_region.mask(ROWS == 0, "South."))
    assert (read(frame)[0].observations == read(OFFERS)[0].observations).all()


def test_a_stored_log_keeps_its_codebook_and_an_older_one_has_none(tmp_path):
    save_log(log := load_transitions(OFFERS), path := tmp_path / "log.npz")
    assert open_log(path).codebook == log.codebook
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    del header["codebook"]
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    assert not open_log(path).codebook and open_log(path).times is None


def test_inspect_proposes_a_count_for_each_switch(tmp_path, capsys):
    SWITCHES.to_csv(tmp_path / "log.csv", index=False)
    assert main(["inspect", str(tmp_path / "log.csv"), "--json"]) == 0
    guessed = json.loads(capsys.readouterr().out)["guessed"]
    assert guessed == ["task.action_count=[3,2]", "task.action_low=[1.0,0.0]"]
