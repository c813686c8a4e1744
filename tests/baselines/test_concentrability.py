import json

import numpy as np
import pytest

from pgo2_lightning.cli.main import main
from pgo2_lightning.data.summary import summarise


@pytest.mark.parametrize("seed", range(4))
def test_it_is_the_exact_ratio_of_occupancies_in_the_logs_model(seed, mdp):
    problem = mdp(seed, gamma=0.9)
    log = problem.log(2000)
    problem.become(log)
    states, best = np.arange(4), problem.best_q().argmax(1)
    occupancy = np.linalg.inv(np.eye(4) - 0.9 * problem.moves[states, best, :-1])[0]
    logged = [np.mean((problem.states == s) & (log.actions == best[s])) for s in states]
    expected = (occupancy / occupancy.sum() / logged).max()
    found = summarise(log, problem.space, 0.9)["concentrability"]
    assert found == {"value": pytest.approx(expected), "gamma": 0.9, "pairs": 12, "untried": 0}


@pytest.mark.parametrize(
    ("rows", "value", "words"),
    [
        (["0,1,1,0,1"] * 20, 1, "1 of 2 state-action pairs"),
        (["0,1,1,0,1"] * 5 + ["0,0,0,0,1"] * 15, 4, "4 at gamma 0.5"),
        (["0,1,1,7,0"] * 10 + ["0,0,0,0,1"] * 10, None, "infinite at gamma"),
    ],
)
def test_inspect_shows_it(rows, value, words, tmp_path, capsys):
    path = tmp_path / "log.csv"
    lines = [f"{episode},{row}" for episode, row in enumerate(rows)]
    path.write_text("\n".join(["episode,obs_0,action,reward,next_obs_0,terminated", *lines]))
    command = ["inspect", str(path), "task.action_count=2", "algo.gamma=0.5"]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["concentrability"]["value"] == value
    assert main(command) == 0
    assert words in capsys.readouterr().out
