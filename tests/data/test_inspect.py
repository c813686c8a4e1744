import json

import numpy as np
import pytest

from pgo2_lightning import load_transitions
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.summary import summarise

TANK = "run;level;valve;$ per $;done\n1;500;0;1,5;0\n1;502;100;2,5;1\n2;504;50;8;1\n"
COLUMNS = [
    "data.columns.observations=[level]",
    "data.columns.actions=valve",
    "data.columns.reward='$ per $'",
]


def test_the_json_report_has_the_logs_figures(table, capsys):
    bounds = ["task.action_low=[0]", "task.action_high=[200]"]
    assert main(["inspect", str(table(TANK)), "--json", *COLUMNS, *bounds]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("transitions", "episodes", "terminated")] == [3, 2, 2]
    assert report["return"] == {"min": 4, "mean": 6, "max": 8, "std": 2}
    assert report["observations"] == [
        {"name": "level", "min": 500, "mean": 502, "max": 504, "std": pytest.approx((8 / 3) ** 0.5)}
    ]
    assert report["action_space"] == {
        "given": True,
        "kind": "continuous",
        "low": [0],
        "high": [200],
    }
    assert any("decimal mark" in note for note in report["notes"])


def test_the_text_report_says_what_was_guessed_and_left_out(table, capsys):
    assert main(["inspect", str(table(TANK)), *COLUMNS]) == 0
    text = capsys.readouterr().out
    for expected in ("2 terminated", "continuous (a guess", "Not used: 'run'", "log is small"):
        assert expected in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.columns.observations=[depth]"], "data.columns.observations matches nothing"),
        ([*COLUMNS, "task.action_low=0", "task.action_high=99"], "row 3, column 'valve'"),
        ([*COLUMNS, "task.action_count=3"], "row 3, column 'valve'"),
        ([*COLUMNS, "task.env_id=Pendulum-v1"], "outside its bounds, -2 to 2"),
        ([*COLUMNS, "task.action_low=[0]"], "task.action_high"),
        ([*COLUMNS, "data.decimal=dot"], "point or comma"),
        ([*COLUMNS, "data.drop_bad_rows=perhaps"], "drop_bad_rows"),
        (["data.colums.actions=valve"], "data.columns"),
        ([*COLUMNS, "--plot", "picture.doc"], ".png"),
    ],
)
def test_a_mistake_exits_with_2(settings, message, table, capsys):
    assert main(["inspect", str(table(TANK)), *settings]) == 2
    assert message in capsys.readouterr().err


def test_the_plot_takes_a_column_name_as_text(table, tmp_path):
    path = table("obs $\\oops$,action,reward\n1,0,1\n2.5,1,1\n3,1,1\n")
    assert main(["inspect", str(path), "--plot", str(tmp_path / "log.svg")]) == 0
    assert "obs $\\oops$" in (tmp_path / "log.svg").read_text(encoding="utf-8")


ROWS = np.arange(1_000)
ENDS = ROWS % 100 == 99
WALK = np.random.default_rng(0).normal(size=(10, 100)).cumsum(axis=1).ravel()
HEALTHY = {
    "obs_level": 500 + WALK,
    "action": np.random.default_rng(1).uniform(0, 100, len(ROWS)),
    "reward": -1e6 * np.abs(WALK),
    "truncated": ENDS,
}
VALVE = BoxActions((0.0,), (100.0,))


def warnings(change, space=VALVE):
    log = load_transitions(HEALTHY | change, keep_outliers=True)
    return summarise(log, space, 0.99)["warnings"]


def test_a_healthy_log_draws_no_warning():
    assert warnings({}) == []


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"reward": 0 * ROWS}, "Every reward is 0"),
        ({"action": 50 + 2 * WALK}, "hardly varies"),
        ({"action": HEALTHY["action"] / 4}, "under half of its bounds"),
        ({"action": 0 * ROWS + 30}, "is always 30"),
        ({"terminated": ENDS}, "10 episodes terminate at exactly step 100"),
        (
            {"truncated": 0 * ENDS, "obs_level": ROWS % 100},
            "jumps after 9 rows (first after row 99",
        ),
        ({"truncated": np.isin(ROWS, [10, 50, 200, 600])}, "none is terminal"),
        ({"terminated": ENDS, "obs_level": ROWS - ROWS // 100}, "columns.truncated=terminals"),
        ({"next_obs_level": WALK[::-1]}, "shuffled"),
        ({"obs_mode": 0 * ROWS}, "Constant, and so of no use to the policy: 'obs_mode'"),
        ({"obs_time": ROWS}, "Always rising, like a clock or a row count: 'obs_time'"),
        ({"obs_time": 1.7e9 + ROWS}, "survive float32: 'obs_time'"),
        ({"obs_level": np.where(ROWS == 42, -9999, WALK)}, "'obs_level' is -9999 in row 42"),
    ],
)
def test_what_looks_wrong_is_said(change, warning):
    assert warning in " ".join(warnings(change))


def test_unused_discrete_actions_are_listed():
    found = warnings({"action": 2 * (HEALTHY["action"] > 50)}, DiscreteActions(4))
    assert found == ["Actions that the log never uses: 1, 3."]
