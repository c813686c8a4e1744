import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.data import rows
from pgo2_lightning.data.episodes import episode_lengths, episode_returns

NAN = np.nan


def counting(length, **arrays):
    """Row i observes i, so a transition shows which rows it joined."""
    index = np.arange(length)
    return {"obs": index, "action": index + 0.5, "reward": 10.0 * index, **arrays}


def steps(log):
    """Such as '0>1 1T 2>3|': T is a terminal, and | ends an episode that was cut short."""
    return " ".join(
        f"{start:g}T" if terminated else f"{start:g}>{end:g}{'|' * truncated}"
        for start, end, terminated, truncated in zip(
            log.observations[:, 0].tolist(),
            log.next_observations[:, 0].tolist(),
            log.terminated.tolist(),
            log.truncated.tolist(),
            strict=True,
        )
    )


CASES = {
    "no flags": ({}, "0>1 1>2 2>3|"),
    "ids only": ({"episode": [7, 7, 3, 3]}, "0>1| 2>3|"),
    "named ids": ({"episode": ["b", "b", "b", "a"]}, "0>1 1>2|"),
    "bandit": ({"done": [1, 1, 1, 1]}, "0T 1T 2T 3T"),
    "bandit with ids": ({"done": [1, 1, 1, 1], "episode": [0, 0, 1, 1]}, "0T 1T 2T 3T"),
    "last episode open": ({"terminals": [0, 1, 0, 0]}, "0>1 1T 2>3|"),
    "time limit": ({"timeouts": [0, 1, 0, 0]}, "0>1| 2>3|"),
    "doubled flag": ({"done": [0, 1, 1, 0], "episode": [0, 0, 0, 1]}, "0>1 1>2 2T"),
    "doubled flag, no ids": ({"done": [0, 1, 1, 0]}, "0>1 1T 2T"),
    "one-step episode": ({"done": [0, 1, 1, 0], "episode": [0, 0, 1, 2]}, "0>1 1T 2T"),
    "done at a time limit": ({"done": [0, 1, 0, 1], "timeout": [0, 1, 0, 0]}, "0>1| 2>3 3T"),
    "terminal at a time limit": ({"terminated": [0, 1, 0, 0], "timeout": [0, 1, 0, 0]},
                                 "0>1 1T 2>3|"),
    "done beside terminated": ({"terminated": [0, 0, 0, 1], "done": [0, 1, 0, 1]}, "0>1| 2>3 3T"),
    "given next": ({"next_obs": [1, 9, 3, 4], "timeout": [0, 1, 0, 0]}, "0>1 1>9| 2>3 3>4|"),
    "given next, no flags": ({"next_obs": [1, 9, 3, 4]}, "0>1 1>9| 2>3 3>4|"),
    "no next at a terminal": ({"next_obs": [1, NAN, 3, 4], "done": [0, 1, 0, 0]},
                              "0>1 1T 2>3 3>4|"),
    "one more observation": ({"obs": np.arange(5)}, "0>1 1>2 2>3 3>4|"),
    "closing row": ({"action": [0, NAN, 0, 0], "reward": [0, NAN, 0, 0], "episode": [0, 0, 1, 1]},
                    "0>1| 2>3|"),
    "flag on the closing row": (
        {"action": [0, NAN, 0, 0], "reward": [0, NAN, 0, 0], "done": [0, 1, 0, 0]}, "0T 2>3|"),
    "closing row after a time limit": (
        {"action": [0, NAN, 0, 0], "reward": [0, NAN, 0, 0], "timeout": [1, 0, 0, 0]}, "0>1| 2>3|"),
    "only true flags filled in": ({"done": [NAN, 1, NAN, NAN]}, "0>1 1T 2>3|"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_rows_pair_within_episodes(case):
    arrays, expected = CASES[case]
    assert steps(load_transitions(counting(4, **arrays))) == expected


def test_a_terminal_row_does_not_borrow_the_next_episodes_start():
    log = load_transitions(counting(4, terminals=[0, 1, 0, 0]))
    assert log.next_observations[1, 0] == 1


def test_a_flag_can_be_declared_a_time_limit():
    log = load_transitions(counting(4, done=[0, 1, 0, 1]), columns={"truncated": "done"})
    assert steps(log) == "0>1| 2>3|"


def test_an_id_that_returns_starts_a_new_episode():
    log = load_transitions(counting(6, episode=[0, 0, 1, 1, 0, 0]))
    assert steps(log) == "0>1| 2>3| 4>5|"
    assert "data.interleaved" in log.notes[0]


def test_episodes_side_by_side_need_the_setting():
    arrays = counting(6, episode=[5, 2, 5, 2, 5, 2])
    with pytest.raises(UserError, match=r"row 2 returns.*data.interleaved=true"):
        load_transitions(arrays)
    log = load_transitions(arrays, interleaved=True)
    assert steps(log) == "0>2 2>4| 1>3 3>5|"
    assert log.source_rows.tolist() == [0, 2, 1, 3]


@pytest.mark.parametrize(
    ("column", "expected"),
    [("obs", "0>1| 3>4|"), ("reward", "0>1 1>2| 3>4|"), ("action", "0>1 1>2| 3>4|")],
)
def test_dropping_a_row_never_joins_its_neighbours(column, expected):
    arrays = counting(5)
    arrays[column] = np.where(np.arange(5) == 2, NAN, arrays[column])
    log = load_transitions(arrays, drop_bad_rows=True)
    assert steps(log) == expected
    assert "Dropped 1 bad row of 5" in log.notes[0]


def test_a_log_with_no_complete_transition_is_refused():
    with pytest.raises(UserError, match="no complete transition"):
        load_transitions(counting(3, episode=[0, 1, 2]))


def test_the_callers_arrays_are_left_alone():
    observations = np.arange(6, dtype=np.float32)[:, None]
    load_transitions(counting(6, obs=observations, timeouts=[0, 1, 0, 0, 0, 0]))
    assert observations[:, 0].tolist() == [0, 1, 2, 3, 4, 5]


def test_returns_and_lengths():
    log = load_transitions(counting(6, terminals=[0, 0, 1, 0, 0, 0]))
    assert episode_lengths(log).tolist() == [3, 2]
    assert episode_returns(log).tolist() == [0 + 10 + 20, 30 + 40]


@settings(deadline=None, derandomize=True, database=None)
@given(
    episodes=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=6),
    layout=st.sampled_from(["flags", "ids", "next", "closing rows"]),
)
def test_any_episodes_come_back_from_any_layout(episodes, layout):
    records, expected, clock = [], [], 0
    for episode, (length, terminal) in enumerate([(2, False), *episodes]):
        for step in range(length):
            end = step == length - 1
            record = {"obs": clock, "action": clock, "reward": -clock, "terminal": end and terminal}
            if layout == "flags":
                record["timeout"] = end and not terminal
            elif layout == "next":
                record["next_obs"] = clock + 1
            else:
                record["episode"] = episode
            records.append(record)
            if not end or terminal or layout in ("next", "closing rows"):
                expected.append((episode, clock, end and terminal))
            clock += 1
        if layout == "closing rows":
            records.append(record | {"obs": clock, "action": NAN, "reward": NAN, "terminal": 0})
        clock += 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "BLOCK_CELLS", 3)
        log = load_transitions({key: [record[key] for record in records] for key in records[0]})
    ids, clocks, terminals = np.array(expected).T
    assert log.observations[:, 0].tolist() == log.actions.tolist() == clocks.tolist()
    assert log.rewards.tolist() == (-clocks).tolist()
    assert log.terminated.tolist() == terminals.tolist()
    assert (log.next_observations - log.observations == 1)[~log.terminated].all()
    assert (log.terminated | log.truncated).tolist() == [*(np.diff(ids) > 0), True]
