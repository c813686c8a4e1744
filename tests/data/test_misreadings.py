"""Values, flags and numbers that would be learnt from as something that they are not."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pgo2_lightning import UserError, load_policy, load_transitions
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.policies.units import Units
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.custom import CustomTask
from pgo2_lightning.tasks.gridworld import GridTask

RANDOM, ROWS = np.random.default_rng(0), np.arange(600)
DIAL = pd.DataFrame(
    {
        "obs": RANDOM.uniform(400, 600, 600).round(1),
        "action": RANDOM.integers(101, size=600),
        "reward": RANDOM.uniform(-50, 0, 600).round(2),
        "next_obs": RANDOM.uniform(400, 600, 600).round(1),
    }
)
RUN = DIAL.drop(columns="next_obs")
FIRST, LAST = ROWS % 20 == 0, ROWS % 20 == 19
QUICK = "offline.steps=2", "report.plots=false", "report.progress=false", "task=custom"


def saved(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


@pytest.mark.parametrize("column", ["obs", "next_obs", "reward"])
@pytest.mark.parametrize(
    ("value", "every"), [(1e6, 600), (-3e38, 100), (-999, 30), (9999, 4), (65535, 50)]
)
def test_spikes_and_codes_are_bad_rows(column, value, every, tmp_path):
    wild = ROWS % every == 3
    path = saved(DIAL.assign(**{column: DIAL[column].mask(wild, value)}), tmp_path)
    with pytest.raises(UserError, match=rf"row 5, column '{column}'.*keep_outliers.*drop_bad_rows"):
        load_transitions(path)
    assert (load_transitions(path, drop_bad_rows=True).source_rows == ROWS[~wild] + 2).all()
    assert len(load_transitions(path, keep_outliers=True)) == 600


REAL = {
    "heavy tails": {"obs": RANDOM.standard_cauchy(600), "reward": RANDOM.lognormal(0, 4, 600)},
    "a rare prize": {"reward": RANDOM.normal(0, 0.01, 600) + 1000 * (DIAL.next_obs > 598)},
    "a crash": {"reward": DIAL.reward.mask(ROWS == 7, -9999), "terminated": ROWS == 7},
    "a rare setpoint": {"obs": RANDOM.normal(60, 0.05, 600) + 20 * (ROWS // 10 == 7)},
    "a rare flag": {"obs": 1.0 * (ROWS == 7)},
    "999 in range": {"obs": np.minimum(RANDOM.integers(500, 1100, 600), 999)},
}


@pytest.mark.parametrize("case", REAL)
def test_rare_but_real_values_are_kept(case, tmp_path):
    assert len(load_transitions(saved(DIAL.assign(**REAL[case]), tmp_path))) == 600


def test_a_kept_spike_does_not_set_the_scale():
    spiked = DIAL.assign(obs=DIAL.obs.mask(ROWS == 3, 1e6))
    clean, wild = (
        Units.fit(load_transitions(frame, keep_outliers=True), DiscreteActions(101), 0.9)
        for frame in (DIAL, spiked)
    )
    assert wild.state_of([600]).item() == pytest.approx(clean.state_of([600]).item(), rel=0.15)


@pytest.mark.parametrize(
    ("separator", "heat", "speeds"),
    [("\t", "50", "1.043 1.117"), (",", "50", "1.043 955"), ("\t", "50.5", "1.043 955")],
)
def test_a_thousands_mark_is_never_taken_for_a_decimal_one(separator, heat, speeds, table):
    lines = ["obs_heat obs_rpm action reward", *(f"{heat} {rpm} 1 0" for rpm in speeds.split())]
    path = table("\n".join(lines).replace(" ", separator))
    with pytest.raises(UserError, match=r"row 2, column 'obs_rpm'.*data\.decimal"):
        load_transitions(path)
    assert load_transitions(path, decimal="point").observations[0, 1] == np.float32(1.043)
    if heat == "50":
        assert load_transitions(path, decimal="comma").observations[0, 1] == 1043


@pytest.mark.parametrize("flag", ["done", "terminals"])
@pytest.mark.parametrize("cells", [DIAL.obs, RANDOM.integers(6, size=600)], ids=["real", "whole"])
def test_a_flag_at_a_fixed_horizon_is_a_time_limit(flag, cells, tmp_path):
    path = saved(RUN.assign(obs=cells, **{flag: LAST | (ROWS == 599 - 7)}), tmp_path)
    log = load_transitions(path)
    assert (log.terminated.sum(), log.truncated.sum()) == (2, 29)  # the last is split in two
    assert load_transitions(path, columns={"terminated": flag}).terminated.sum() == 31


@pytest.mark.parametrize(
    "sign",
    [{"obs_left": 19 - ROWS % 20}, {"reward": DIAL.obs * LAST}, {"truncated": 0}],
    ids=["a countdown", "a payout", "a column for time limits"],
)
def test_a_real_end_at_a_fixed_horizon_stays_terminal(sign, tmp_path):
    log = load_transitions(saved(RUN.assign(terminated=LAST, **sign), tmp_path))
    assert log.terminated.sum() == 30


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": FIRST},
        {"is_first": FIRST},
        {"is_last": LAST},
        {"eps_id": ROWS // 20},
        {"episode_index": ROWS // 20},
        {"trajId": ROWS // 20},
        {"truncateds": LAST},
        {"TimeLimit.truncated": LAST, "dones": LAST},
        {"next/truncated": LAST, "truncated": 0 * ROWS},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_other_libraries_ends_of_episodes(marks, tmp_path, assert_same):
    log = load_transitions(saved(RUN.assign(**marks), tmp_path))
    assert_same(log, load_transitions(RUN.assign(episode=ROWS // 20)))


@pytest.mark.parametrize("name", ["terminateds", "is_terminal", "next.done", "not_done"])
def test_other_libraries_terminals(name, tmp_path):
    ends = np.isin(ROWS, [5, 50, 599])
    log = load_transitions(saved(RUN.assign(**{name: ends ^ (name == "not_done")}), tmp_path))
    assert (log.terminated == ends).all()


def test_the_last_row_of_an_rlds_episode_is_only_an_observation():
    ends = {"is_first": [1, 0, 0, 1, 0], "is_last": [0, 0, 1, 0, 1], "is_terminal": [0, 0, 1, 0, 0]}
    log = load_transitions({"obs": range(5), "action": [1] * 5, "reward": [1, 9, 0, 1, 0], **ends})
    assert log.rewards.tolist() == [1, 9, 1]
    assert log.terminated.tolist() == [False, True, False]


def test_an_rllib_folder_is_one_table(tmp_path, assert_same):
    frame = DIAL.assign(eps_id=(ROWS // 20).astype(str), terminateds=ROWS == 39, truncateds=LAST)
    for part in range(12):
        piece = frame[50 * part : 50 * part + 50].rename(columns={"next_obs": "new_obs"})
        piece.to_parquet(tmp_path / f"part-{part}.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    expected = load_transitions(DIAL.assign(terminated=ROWS == 39, truncated=LAST))
    assert_same(load_transitions(tmp_path), expected)


def test_a_partitions_key_is_a_column(tmp_path, assert_same):
    frame = RUN.assign(episode=ROWS // 50)
    frame.to_parquet(tmp_path / "log.parquet", partition_cols=["episode"], index=False)
    assert_same(load_transitions(tmp_path / "log.parquet"), load_transitions(frame))


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_tensor_columns_are_read_and_unused_ragged_ones_are_not(axes, tmp_path):
    cells = np.arange(18.0).reshape(3, 2, 3).transpose(axes)
    columns = {
        "obs": pa.FixedShapeTensorArray.from_numpy_ndarray(cells),
        "action": [0, 1, 0],
        "reward": [1, 2, 3],
        "events": [[[1], [2, 3]], [], [[4]]],
        "alarms": [[], ["a"], ["b", "c"]],
        "contacts": [[{"at": [1]}, {"at": [1, 2]}], None, []],
        "tags": [[1], [1, 2], []],
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    log = load_transitions(tmp_path / "log.parquet")
    np.testing.assert_array_equal(log.observations, cells.reshape(3, 6)[:2])


@pytest.mark.parametrize(
    ("logged", "settings", "space"),
    [
        ([1, 2, 3, 4], {"action_count": 4}, DiscreteActions(4, 1)),
        ([1, 2, 3, 4], {"action_count": 5}, DiscreteActions(4, 1)),
        ([1, 4], {"action_count": 4}, DiscreteActions(4, 1)),
        ([-1, 0, 1], {"action_count": 3}, DiscreteActions(3, -1)),
        ([0, 2], {"action_count": 4}, DiscreteActions(4)),
        ([1, 2, 3, 4], {"action_count": 5, "action_low": [0]}, DiscreteActions(5)),
    ],
)
def test_actions_are_numbered_as_in_the_log(logged, settings, space, tmp_path):
    path = saved(DIAL.assign(action=np.resize(logged, 600)), tmp_path)
    task = CustomTask(TaskConfig(**settings), 0, 0, DataConfig(str(path)))
    task.read_log()
    assert task.space == space


def test_a_run_keeps_its_numbering_when_resumed(tmp_path):
    path = saved(DIAL.assign(action=ROWS % 4 + 1).set_axis(["s", "a", "r", "sp"], axis=1), tmp_path)
    names = "data.columns.observations=s", "data.columns.actions=a", "data.columns.reward=r"
    run = f"run.dir={tmp_path / 'run'}"
    assert main(["train", *QUICK, *names, f"data.path={path}", "task.action_count=4", run]) == 0
    assert main(["train", run, "resume=true"]) == 0
    assert json.loads((tmp_path / "run/spaces.json").read_text())["actions"]["start"] == 1
    assert set(load_policy(tmp_path / "run").act(DIAL[["obs"]])) <= {1, 2, 3, 4}
    with np.load(tmp_path / "run/log.npz") as log:
        assert (log["next_observations"][:, 0] == np.float32(DIAL.next_obs)).all()


@pytest.mark.parametrize("algo", ["iql", "bcq"])
def test_no_action_depends_on_a_constant_column(algo, tmp_path):
    path = saved(RUN.assign(obs_firmware=3), tmp_path)
    task = f"data.path={path}", "task.action_low=0", "task.action_high=100"
    assert main(["train", *QUICK, *task, f"algo={algo}", f"run.dir={tmp_path / 'run'}"]) == 0
    act = load_policy(tmp_path / "run").act
    assert act([450, 3]) == act([450, 40]) != act([550, 3])


@pytest.mark.parametrize(
    ("change", "setting"),
    [
        ({"obs_time": 60 * ROWS}, {"observations": ["obs*"]}),
        ({"obs_mass": 1e9 + DIAL.obs}, {"observations": ["obs*"]}),
        ({"obs": np.repeat(DIAL.obs[:300], 2).values, "terminal": np.isin(ROWS, [4, 20, 90])},
         {"terminated": "terminal"}),
    ],
)  # fmt: skip
def test_training_refuses_what_only_the_owner_can_settle(change, setting, tmp_path):
    data = DataConfig(str(saved(RUN.assign(**change), tmp_path)))
    task = CustomTask(TaskConfig(action_low=[0], action_high=[100]), 0, 0, data)
    with pytest.raises(UserError, match=rf"data\.columns\.{next(iter(setting))}="):
        task.read_log()
    vars(data.columns).update(setting)
    assert len(task.read_log()) == 599


@pytest.mark.parametrize("value", [1e6, -9999])
@pytest.mark.parametrize("apart", [1, 70])
@pytest.mark.parametrize("usual", [DIAL.reward, 1.0 * (ROWS % 20 == 7)], ids=["dense", "sparse"])
def test_a_few_wild_rewards_are_named_by_row(usual, apart, value):
    assert len(load_transitions(DIAL.assign(reward=usual))) == 600
    wild = np.where(np.isin(ROWS, 100 + apart * np.arange(5)), value, usual)
    with pytest.raises(UserError, match=r"row 100, column 'reward'.*5 bad rows"):
        load_transitions(DIAL.assign(reward=wild))


QUIET = RANDOM.normal(0, 0.01, 600)
FIVE = np.isin(ROWS, [100, 170, 240, 310, 380])
AT_GOAL = np.isin(ROWS, np.abs(DIAL.next_obs - 500).nsmallest(5).index)
FAR_OUT = np.isin(ROWS, np.abs(DIAL.next_obs - 500).nlargest(4).index)


@pytest.mark.parametrize(
    "wild", [[1000] * 5, [-2e4] * 5, [412.7, -3051.2, 88.4, 9120.5, -760.3]], ids=str
)
@pytest.mark.parametrize(
    "usual",
    [QUIET, 0 * QUIET, QUIET + 10 * AT_GOAL],
    ids=["near zero", "zero", "beside true prizes"],
)
def test_glitches_among_small_rewards_are_no_prizes(usual, wild):
    rewards = usual.copy()
    rewards[FIVE] = wild
    with pytest.raises(
        UserError, match=r"row 100.*rows 170, 240, 310, 380:.*keep_outliers.*drop_bad"
    ):
        load_transitions(DIAL.assign(reward=rewards))
    log = load_transitions(DIAL.assign(reward=rewards), drop_bad_rows=True)
    assert (log.rewards == np.float32(usual[~FIVE])).all()


def test_a_burst_of_glitches_in_a_slow_process_does_not_pass_for_a_goal():
    frame = RUN.assign(obs=np.cumsum(QUIET), reward=np.where(ROWS // 5 == 20, 1000, QUIET[::-1]))
    with pytest.raises(UserError, match=r"row 100, column 'reward'.*5 bad rows"):
        load_transitions(frame)


SPARSE = {
    "a goal, five times": {"reward": QUIET + 1000 * AT_GOAL},
    "a goal, and nothing else": {"reward": 1e6 * AT_GOAL},
    "a goal, once": {"reward": (ROWS == 7) - 0.01},
    "crashes on either side": {"reward": QUIET - FAR_OUT * DIAL.obs},
    "the worst reading": {"reward": QUIET - 500 * (DIAL.next_obs.argmax() == ROWS)},
    "crashes that end episodes": {"reward": QUIET - 1000 * FIVE, "episode": FIVE.cumsum() - FIVE},
    "breakdowns at one price": {"reward": DIAL.reward / 50 - 100 * FIVE},
    "a bandit's few clicks": {"reward": 1.0 * FIVE, "done": 1},
    "a bandit's sales": {"reward": DIAL.obs * (ROWS % 25 == 0), "done": 1},
}


@pytest.mark.parametrize("case", SPARSE)
def test_sparse_rewards_that_the_log_accounts_for_are_kept(case):
    frame = DIAL.assign(**SPARSE[case])
    assert (load_transitions(frame).rewards == np.float32(frame.reward)).all()


def test_the_sparse_grid_is_kept_even_without_its_flags():
    log = GridTask(TaskConfig(reward="sparse", log_rows=2000), 100).make_log()
    parts = {"obs": log.observations, "action": log.actions, "next_obs": log.next_observations}
    assert 0 < log.terminated.sum() < 20
    for prize in (1, 1000):
        rewards = np.float32(prize * log.terminated - 0.01)
        assert (load_transitions(parts | {"reward": rewards}).rewards == rewards).all()


def test_a_workbooks_percentages_are_not_taken_for_a_valve_that_is_nearly_shut(tmp_path):
    DIAL.assign(action=DIAL.action / 100).to_excel(tmp_path / "log.xlsx", index=False)
    data = DataConfig(str(tmp_path / "log.xlsx"))
    with pytest.raises(UserError, match=r"'action' never passes 1.*45% holds 0\.45"):
        CustomTask(TaskConfig(action_low=[0], action_high=[100]), 0, 0, data).read_log()
    assert (
        len(CustomTask(TaskConfig(action_low=[0], action_high=[1]), 0, 0, data).read_log()) == 600
    )
