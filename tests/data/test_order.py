"""Rows in any order come back in time order, or the log is refused with the cause."""

import numpy as np
import pandas as pd
import pytest

from examples import heated_tank
from pgo2_lightning import UserError, load_transitions


def heater(seed=0, rows=400, control=None, start="2026-03-02 22:00", every="min"):
    random = np.random.default_rng(seed)
    heat, valves = [60.0, 60.0], []
    for _ in range(rows):
        valves.append(control(heat, random) if control else random.integers(101))
        heat.append(round(0.9 * heat[-1] + 3 + 0.06 * valves[-1] + random.normal(0, 0.2), 2))
    return pd.DataFrame(
        {
            "timestamp": pd.date_range(start, periods=rows, freq=every),
            "obs": heat[1:-1],
            "action": valves,
            "reward": -np.abs(np.subtract(heat[2:], 60)).round(2),
        }
    )


CLEAN = heater()
UNTIMED = CLEAN.drop(columns="timestamp")
TIMES = CLEAN.timestamp
MIXED = {
    "as it is": lambda frame: frame,
    "newest first": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "overlapping": lambda frame: pd.concat([frame[:250], frame[150:]]),
    "later export first": lambda frame: pd.concat([frame[200:], frame[:220]]),
    "every row twice": lambda frame: frame.loc[frame.index.repeat(2)],
}
CLOCKS = {
    "iso": {"Timestamp": TIMES.dt.strftime("%Y-%m-%dT%H:%M:%S+01:00")},
    "day first": {"Zeit": TIMES.dt.strftime("%d.%m.%Y %H:%M")},
    "month first": {"Time": TIMES.dt.strftime("%m/%d/%Y %I:%M %p")},
    "month's name": {"when": TIMES.dt.strftime("%d-%b-%y %H:%M:%S")},
    "two columns": {"Date": TIMES.dt.strftime("%d/%m/%Y"), "Time": TIMES.dt.strftime("%H:%M")},
    "epoch": {"time_ms": 1.77e12 + 60_000 * TIMES.index},
    "packed": {"datetime": TIMES.dt.strftime("%Y%m%d%H%M")},
    "a spreadsheet's days": {"time": (46083 + (22 * 60 + TIMES.index) / 1440).round(10)},
    "counter": {"step": TIMES.index},
}


@pytest.fixture
def read(tmp_path):
    def through_a_file(frame, **options):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return load_transitions(tmp_path / "log.csv", **options)

    return through_a_file


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("mixed", MIXED)
def test_a_column_of_times_gives_the_order(mixed, clock, read, assert_same):
    log = read(MIXED[mixed](UNTIMED.assign(**CLOCKS[clock])))
    assert_same(log, load_transitions(UNTIMED))
    assert not any("Not used" in note for note in log.notes)


def test_every_format_has_its_times_read(tmp_path, assert_same):
    frame = MIXED["shuffled"](CLEAN)
    frame.to_parquet(tmp_path / "log.parquet", index=False)
    np.savez(tmp_path / "log.npz", **frame)
    indexed = frame.set_index("timestamp").tz_localize("Europe/Paris")
    for source in (frame, indexed, tmp_path / "log.parquet", tmp_path / "log.npz"):
        assert_same(load_transitions(source), load_transitions(UNTIMED))


def test_the_column_of_times_can_be_named_or_switched_off(read, assert_same):
    frame = UNTIMED.assign(obs_clock=UNTIMED.index**1.2).sample(frac=1, random_state=0)
    assert_same(read(frame, columns={"time": "obs_clock"}), load_transitions(UNTIMED))
    assert read(CLEAN[::-1], columns={"time": "none"}).observations[0] == np.float32(CLEAN.obs[399])
    with pytest.raises(UserError, match="neither numbers nor dates"):
        read(UNTIMED.assign(note="fine"), columns={"time": "note"})


def test_shuffled_episodes_with_a_step_count_come_back(read):
    frame = UNTIMED.assign(episode=UNTIMED.index // 50, step=UNTIMED.index % 50)
    log = read(MIXED["shuffled"](frame))
    assert (len(log), log.truncated.sum()) == (392, 8)
    assert_true_steps(log, CLEAN)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_final_observation_with_no_time_stays_last(direction, read):
    frame = UNTIMED.assign(episode=UNTIMED.index // 25, step=UNTIMED.index % 25)
    frame[["action", "reward", "step"]] = frame[["action", "reward", "step"]].mask(frame.step == 24)
    log = read(frame[::direction])
    assert (len(log), log.truncated.sum()) == (384, 16)
    assert not any("gap" in note for note in log.notes)
    assert_true_steps(log, CLEAN)


def assert_true_steps(log, *frames):
    true = {
        tuple(step)
        for frame in frames
        for step in np.float32([frame.obs[:-1], frame.action[:-1], frame.obs[1:]]).T
    }
    steps = np.column_stack([log.observations, log.actions, log.next_observations])
    assert set(map(tuple, steps.astype(np.float32))) <= true


@pytest.mark.parametrize("jitter", [0, 3])
@pytest.mark.parametrize("missing", [1, 120])
def test_no_transition_spans_a_gap(missing, jitter, read):
    late = pd.to_timedelta(np.random.default_rng(0).integers(-jitter, jitter + 1, 400), "s")
    log = read(CLEAN.assign(timestamp=TIMES + late).drop(range(100, 100 + missing)))
    assert len(log) == 398 - missing
    assert_true_steps(log, CLEAN)


OTHER = heater(1)
LATER = OTHER.assign(timestamp=TIMES + pd.Timedelta("20s"))


@pytest.mark.parametrize("second", [OTHER, LATER], ids=["same times", "other times"])
def test_a_clock_that_starts_again_starts_an_episode(second, read):
    log = read(pd.concat([CLEAN, second]))
    assert len(log) == 798
    assert_true_steps(log, CLEAN, OTHER)


@pytest.mark.parametrize("second", [OTHER, LATER], ids=["same times", "other times"])
@pytest.mark.parametrize("mixed", ["as it is", "newest first", "shuffled"])
def test_two_systems_are_named_and_then_kept_apart(second, mixed, read):
    both = pd.concat([CLEAN.assign(unit="north"), second.assign(unit="south")])
    both = MIXED[mixed](both.sort_values("timestamp", kind="stable"))
    with pytest.raises(UserError, match=r"data\.columns\.episode=unit"):
        read(both)
    log = read(both, columns={"episode": "unit"})
    assert len(log) == 798
    assert_true_steps(log, CLEAN, OTHER)


def test_systems_that_take_turns_are_noticed_with_no_times_or_names(read):
    turns = pd.concat([heater(seed) for seed in range(4)]).sort_index(kind="stable")
    with pytest.raises(UserError, match="mix 4 systems"):
        read(turns.drop(columns="timestamp"))


def test_rows_that_cannot_be_sorted_are_named(read):
    frame = MIXED["shuffled"](CLEAN).reset_index(drop=True)
    with pytest.raises(UserError, match=r"rows 2 and 402 differ but have the same time"):
        read(pd.concat([frame, frame[:1].assign(obs=61.5)]))
    frame.loc[7, "timestamp"] = pd.NaT
    with pytest.raises(UserError, match=r"row 9: its time.*drop_bad_rows"):
        read(frame)
    assert_true_steps(read(frame, drop_bad_rows=True), CLEAN)


@pytest.mark.parametrize("gain", [0, 3])
def test_rows_that_run_backwards_with_no_times_are_named(gain, read):
    frame = heater(control=lambda heat, random: random.normal(50, 20) + gain * (60 - heat[-1]))
    with pytest.raises(UserError, match=r"run backwards.*data\.columns\.time="):
        read(frame.drop(columns="timestamp")[::-1])


RANDOM = np.random.default_rng(5)
INNOCENT = {
    "a date alone": {"date": TIMES.dt.date},
    "a date and an hour": {"date": TIMES.dt.floor("10min"), "slot": TIMES.index % 10},
    "a time of day": {"time": TIMES.dt.strftime("%H:%M")},
    "a few times missing": {"timestamp": TIMES.where(TIMES.index % 50 != 7)},
    "events": {"time": RANDOM.exponential(size=400).cumsum()},
    "a simulator's wall clock": {"time": 1.7e9 + RANDOM.lognormal(-8, 1.5, 400).cumsum()},
    "months": {"date": pd.date_range("1990", periods=400, freq="MS").strftime("%d/%m/%Y")},
    "a duration": {"time": RANDOM.exponential(size=400)},
    "a temperature": {"T": RANDOM.permutation(400)},
    "a due date": {"due": TIMES[0] + pd.to_timedelta(RANDOM.integers(99, size=400), "D")},
    "a recipe's stage": {"step": TIMES.index // 20 % 5},
    "a label of the state": {"zone": CLEAN.obs.round() % 3, "operator": RANDOM.choice(4, 400)},
}


@pytest.mark.parametrize("columns", INNOCENT)
def test_other_columns_leave_an_ordered_log_alone(columns, read, assert_same):
    assert_same(read(UNTIMED.assign(**INNOCENT[columns])), load_transitions(UNTIMED))


@pytest.mark.parametrize(
    "control",
    [
        lambda heat, random: 50 + 5 * (60 - heat[-2]),
        lambda heat, random: 50 + 6 * (60 - heat[-2]) + random.normal(0, 0.5),
        lambda heat, random: 50 + 5 * (heat[-2] - heat[-1]),
        lambda heat, random: 100 * (heat[-1] < 60),
    ],
    ids=["late", "late and noisy", "derivative", "chattering"],
)
def test_a_controller_is_not_taken_for_a_fault_of_order(control):
    assert len(load_transitions(heater(control=control).drop(columns="timestamp"))) == 399


def test_unmarked_resets_end_episodes_but_a_setpoints_jumps_do_not():
    frames = [heater(seed, 100).drop(columns="timestamp") for seed in range(6)]
    drifting = [frame.assign(obs=frame.obs + frame.index) for frame in frames]
    assert len(load_transitions(pd.concat(drifting))) == 594
    assert len(load_transitions(UNTIMED.assign(obs_goal=UNTIMED.index // 50 % 2 * 80))) == 399


@pytest.mark.parametrize("ids", [["episode"], []], ids=["episodes", "one run"])
def test_a_control_loops_log_with_no_times_must_be_in_order(ids, tmp_path):
    heated_tank.write_log(tmp_path / "tank.csv", episodes=10)
    frame = pd.read_csv(tmp_path / "tank.csv")[[*ids, *heated_tank.COLUMNS, "valve", "reward"]]
    columns = {"observations": list(heated_tank.COLUMNS), "actions": ["valve"]}
    assert len(load_transitions(frame, columns=columns)) == (2390 if ids else 2399)
    with pytest.raises(UserError, match="run backwards"):
        load_transitions(frame[::-1], columns=columns)
    with pytest.raises(UserError, match="earlier episode" if ids else "shuffled"):
        load_transitions(MIXED["shuffled"](frame), columns=columns)


def test_shuffled_random_actions_pass_for_independent_rows_with_a_note():
    assert "shuffled" in " ".join(load_transitions(MIXED["shuffled"](UNTIMED)).notes)
    assert "shuffled" not in " ".join(load_transitions(UNTIMED).notes)


def test_a_shuffled_log_is_refused_if_its_reward_would_come_from_the_next_row():
    with pytest.raises(UserError, match="shuffled"):
        load_transitions(MIXED["shuffled"](UNTIMED), reward="-abs(next_obs - 60)")


@pytest.mark.parametrize("seed", range(3))
def test_the_rewards_of_a_gaussian_loop_show_its_direction(seed):
    frame = heater(seed, control=lambda heat, random: random.normal(50, 3) + 5 * (60 - heat[-1]))
    frame = frame.drop(columns="timestamp")
    assert len(load_transitions(frame)) == 399
    with pytest.raises(UserError, match="run backwards"):
        load_transitions(frame[::-1])
