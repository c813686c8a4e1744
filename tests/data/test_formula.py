import numpy as np
import pytest
import torch

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.runs.compose import layered, parse
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.custom import CustomTask

NAMES = ["temp", "TIC.SP (°C)"], ["valve"]
STEP = [58.0, 60.0], [40.0], [62.0, 61.0], [49.0]
VALUES = {
    "-abs(next_temp - `TIC.SP (°C)`) - 0.1 * abs(valve - previous_valve)": -2.9,
    "`next_TIC.SP (°C)` + next_`TIC.SP (°C)`": 122,
    "sqrt(previous_valve) + sqrt(4) + exp(0) + log(exp(valve / 40)) + abs(-1)": 12,
    "min(temp, 50, valve) + max(0, temp - 60) + max(1, 2)": 42,
    "clip(temp, 0, 50) + clip(70, valve, temp) + clip(5, 0, 1)": 109,
    "where(temp > 60, 1, -temp) + where(1, 2, 3) + (5 if valve == 40 else 0)": -51,
    "-10 * (next_temp > 61) - (temp < 60) + (1 < 2) + (temp < 60) + (temp < 59)": -8,
    "(50 < temp < 55) + 2 * (temp > 0 and not valve > 50) + 4 * (temp < 0 or valve != 0)": 6,
    "-(temp - 60) ** 2 + 2 ** -1 + valve % 7": 1.5,
    "tanh(0) + sin(0) + cos(0) + sign(-valve)": 0,
    "3": 3,
}


@pytest.mark.parametrize("text", VALUES)
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_numpy_and_torch_give_the_value(text, shape):
    formula = RewardFormula(text, *NAMES)
    assert formula.reads_previous == ("previous_" in text)
    arrays = [np.tile(np.float32(cells), (*shape, 1)) for cells in STEP]
    for found in (formula(*arrays), formula(*map(torch.tensor, arrays), xp=torch).numpy()):
        assert (found.shape, found.dtype) == (shape, np.float32)
        np.testing.assert_allclose(found, VALUES[text], atol=1e-5)


def test_gradients_pass_through():
    tensors = [torch.tensor(cells, requires_grad=True) for cells in STEP]
    text = "-(next_temp - 60) ** 2 - max(valve - 30, 0) * (temp < 60)"
    RewardFormula(text, *NAMES)(*tensors, xp=torch).backward()
    assert (tensors[2].grad.tolist(), tensors[1].grad.tolist()) == ([-4, 0], [-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-abs(tmp)", r"Did you mean 'temp'.*data\.columns\.observations"),
        ("next_valve", "Unknown name"),
        ("TIC.SP", "backticks"),
        ("temp = 1", "=="),
        ("", "cannot be read"),
        ("temp[0]", "only numbers"),
        ("[x for x in temp]", "only numbers"),
        ("print(1)", "the functions are abs"),
        ("clip(temp, 1)", "takes 3"),
        ("temp == 'hot'", "numbers with numbers"),
        ("'a' * 9", "text can only be compared"),
        ("1+" * 2000 + "1", "limit"),
    ],
)
def test_a_bad_formula_is_named(text, message):
    with pytest.raises(UserError, match=rf"data\.reward.*{message}"):
        RewardFormula(text, *NAMES)


def test_the_formula_replaces_the_column_and_restarts_with_each_episode(table):
    path = table("episode,obs,action,reward\n1,1,5,x\n1,2,7,\n1,3,9,0\n2,4,1,0\n2,5,4,0\n2,6,0,0\n")
    log = load_transitions(path, reward="10 * next_obs + action - previous_action")
    assert log.rewards.tolist() == [20, 32, 50, 63]
    with pytest.raises(UserError, match=r"row 3: data\.reward=.* is inf"):
        load_transitions(path, reward="1 / (obs - 2)")


def test_a_log_with_no_reward_names_the_ways_on(table):
    data = DataConfig(str(table("obs,action\n1,5\n2,7\n3,9\n")))
    task = CustomTask(TaskConfig(action_low=[0], action_high=[10]), 0, 0, data)
    with pytest.raises(UserError, match=r"data\.reward=.*algo=iq_learn or algo=bc"):
        task.read_log()
    task.needs_reward = False
    log = task.read_log()
    assert log.rewards.tolist() == [0, 0] and "no reward" in log.notes[0]


def test_formulas_survive_the_command_line():
    reward, where = "-max(`a b`, 1) * (x == 2)", """Mode == "AUTO" and unit != 'a, b'"""
    data = layered(*parse([f"data.reward={reward}", f"data.where={where}"])).data
    assert (data.reward, data.where) == (reward, where)
