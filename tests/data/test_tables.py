import gzip
import re

import numpy as np
import pytest

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.data.readers import records

CLEAN = """episode,obs_2,obs_10,action,reward,done
1,500.25,7,0,-1250000.5,0
1,499.5,7,100,2000000,1
2,501,7,37.5,0.125,0
2,502.75,7,50,3,0
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": CLEAN.replace("-1250000.5", '"-1,250,000.5"').replace("2000000", "2 000 000"),
    "german thousands": GERMAN.replace("-1250000,5", "-1.250.000,5"),
    "accounting": CLEAN.replace("-1250000.5", "(1250000.5)"),
    "letter case": CLEAN.upper().replace("OBS_", "Obs "),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Tank 3, March\n,,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "savetxt header": "# " + CLEAN,
    "words for flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "timestamp": each_line(lambda line: ("time," if "obs" in line else "2024-03-01 8:00,") + line),
    "remarks": each_line(lambda line: line + (",remark" if "obs" in line else ',"a,\n""b"""')),
    "empty columns": each_line(lambda line: f",{line},,"),
    "trailing separators": each_line(lambda line: line if "obs" in line else line + ","),
}


@pytest.fixture(params=[2**22, 8], ids=["one block", "a block a line"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(records, "_BLOCK_CHARACTERS", request.param)


def test_a_clean_table_keeps_its_units_and_column_order(table):
    log = load_transitions(table(CLEAN))
    assert log.observation_names == ("obs_2", "obs_10")
    assert log.observations.tolist() == [[500.25, 7], [499.5, 7], [501, 7]]
    assert log.next_observations[[0, 2]].tolist() == [[499.5, 7], [502.75, 7]]
    assert log.actions.tolist() == [[0], [100], [37.5]]
    assert log.rewards.tolist() == [-1250000.5, 2000000, 0.125]
    assert log.terminated.tolist() == [False, True, False]
    assert log.source_rows.tolist() == [2, 3, 4]


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheets_table_reads_as_the_clean_one(form, table, assert_same, any_blocks):
    assert_same(load_transitions(table(SAVED[form])), load_transitions(table(CLEAN)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("499.5", "NaN", "row 3, column 'obs_2': the value is missing or NaN"),
        ("499.5", "", "row 3, column 'obs_2': the value is missing"),
        ("37.5", "-inf", "row 4, column 'action': the value is infinite"),
        ("37.5", "1e39", "row 4, column 'action': .*too large for float32"),
        ("0.125", "#DIV/0!", "row 4, column 'reward': '#DIV/0!' is not a number"),
        ("0.125", '"0,125"', "row 4, column 'reward': .*decimal mark is '.'"),
        ("2000000,1", "2000000,2", "row 3, column 'done': 2 is not a flag"),
        ("2,501", ",501", "row 4, column 'episode': the episode id is missing"),
        ("37.5,0.125", ",", "row 4, column 'action': the value is missing"),
        ("7,50,3,0\n", "7", "row 5: .*before column 'action' .*cut short"),
        ("37.5", "37,5", "row 4: it has 7 cells, but the header has 6"),
        ("37.5", '"37.5', "row 4: a quotation mark"),
        ("obs_10", "obs_2", "2 columns called 'obs_2'"),
        ("reward", "profit", "no column for the reward.*'profit'.*data.columns.reward="),
        ("done", "next_obs_2", "no column 'next_obs_10'"),
    ],
)
def test_a_fault_is_named_by_file_row_and_column(old, new, message, table, any_blocks):
    with pytest.raises(UserError, match=rf"log\.csv.*{message}"):
        load_transitions(table(CLEAN.replace(old, new)))


def test_a_flags_word_among_measurements_is_not_a_number(table):
    with pytest.raises(UserError, match="row 4, column 'reward': 'no' is not a number"):
        load_transitions(table(CLEAN.replace("0.125", "no")))


def test_rows_are_numbered_as_a_spreadsheet_shows_them(table, any_blocks):
    text = 'A title\n\nobs,action,reward,remark\n1,1,1,"two\nlines"\n\n2,1,oops,\n'
    with pytest.raises(UserError, match="row 6, column 'reward'"):
        load_transitions(table(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("obs,action,reward\n", "is empty"),
        ("1,2,3\n4,5,6\n", "no header"),
        ("obs action reward\n1 2 3\n", "data.separator"),
        ("day,obs,action,reward\nMon,1,1,1\nTue,2,1,1\nTotal,3,2,2\n", "row 4: .*totals"),
    ],
)
def test_a_file_that_is_no_table_of_steps_is_refused(text, message, table):
    with pytest.raises(UserError, match=message):
        load_transitions(table(text))


@pytest.mark.parametrize(
    ("cell", "as_point", "as_comma"), [("1,250", 1250, 1.25), ("1.250", 1.25, 1250)]
)
def test_an_ambiguous_number_asks_for_the_setting(cell, as_point, as_comma, table, any_blocks):
    path = table(f"obs;action;reward\n1;0;5\n2;0;{cell}\n3;0;5\n")
    with pytest.raises(UserError, match=r"row 3, column 'reward'.*data.decimal"):
        load_transitions(path)
    assert load_transitions(path, decimal="point").rewards[1] == as_point
    assert load_transitions(path, decimal="comma").rewards[1] == as_comma


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("start", ["", "sep=;\r\n"])
def test_excels_text_exports_are_read(encoding, start, table):
    text = '"obs °C €"\taction\treward\r\n1\t0\t5\r\n2\t0\t5\r\n'
    log = load_transitions(
        table(start + text.replace("\t", ";" if start else "\t"), "a.txt", encoding)
    )
    assert (log.observation_names, log.observations.tolist()) == (("obs °C €",), [[1]])


def test_another_encoding_asks_for_the_setting(table, encoding="utf-16-le"):
    path = table("obs °C,action,reward\n1,0,5\n2,0,5\n", encoding=encoding)
    with pytest.raises(UserError, match=r"data\.encoding=cp1252"):
        load_transitions(path)
    assert load_transitions(path, encoding=encoding).observation_names == ("obs °C",)


def test_a_gzipped_table_is_read_unless_cut_short(table, tmp_path, assert_same):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert_same(load_transitions(path), load_transitions(table(CLEAN)))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="cut short"):
        load_transitions(path)


def test_dropped_rows_are_counted_and_leave_gaps(table, any_blocks):
    text = "obs,action,reward\n0,0,0\n1,0,0\nerror\n3,0,0\n4,0,x\n5,0,0\n6,0,0\n"
    log = load_transitions(table(text), drop_bad_rows=True)
    assert np.hstack([log.observations, log.next_observations]).tolist() == [[0, 1], [3, 4], [5, 6]]
    assert log.truncated.all()
    assert "Dropped 2 bad rows of 7" in log.notes[0]


OWN_NAMES = "Level (m),T 1,T 2,Valve,Profit,next level (m),next T 1,next T 2\n1,2,3,4,5,6,7,8\n"


def test_columns_can_be_named_in_any_order_with_wildcards(table):
    columns = {"observations": ["t_*", "level (m)"], "actions": "valve", "reward": "Profit"}
    log = load_transitions(table(OWN_NAMES), columns=columns)
    assert log.observation_names == ("T 1", "T 2", "Level (m)")
    assert log.observations.tolist() == [[2, 3, 1]]
    assert log.next_observations.tolist() == [[7, 8, 6]]
    assert (log.actions.tolist(), log.rewards.tolist()) == ([4], [5])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": ["Vlave"]}, "data.columns.actions.*Did you mean 'Valve'"),
        ({"actions": ["T 1"]}, "named by both"),
        ({"reward": "T*"}, "must name one column"),
        ({"next_observations": ["next T*"]}, "1 observation columns, but 2"),
        ({"action": "Valve"}, "Did you mean 'actions'"),
    ],
)
def test_a_wrong_column_setting_is_explained(change, message, table):
    columns = {"observations": ["T 1"], "actions": ["Valve"], "reward": "Profit"} | change
    with pytest.raises(UserError, match=message):
        load_transitions(table(OWN_NAMES), columns=columns)


def test_lookalike_columns_do_not_join_the_observation_or_action(table):
    log = load_transitions(table("obs,obs_next,action,action_prob,reward\n1,2,0,0.5,1\n"))
    assert (log.observation_names, log.action_names) == (("obs",), ("action",))
    assert log.next_observations.tolist() == [[2]]
    assert "'action_prob'" in log.notes[0]
