from dataclasses import replace

import pytest
from openpyxl import Workbook

from pgo2_lightning.data.codebook import Codebook, Column
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.runs.tries import read_tries

COLUMNS = Columns((2,), ("level", "heat"), ("valve",), BoxActions((0.0,), (100.0,)))
HEADER = "query,reward,next_level,next_heat"
PLAIN = f"{HEADER},valve\n2,-1.5,503,3.25,40\n1,-2.5,508,3,\n"
TRIES = [
    {"query": 1, "reward": -2.5, "next_observation": {"level": 508, "heat": 3}},
    {"query": 2, "reward": -1.5, "next_observation": {"level": 503, "heat": 3.25}}
    | {"action": {"valve": 40}},
]


@pytest.fixture
def read(tmp_path):
    def read(text, columns=COLUMNS, saved_as="utf-8", data=None):
        (tmp_path / "tries.csv").write_bytes(text.encode(saved_as))
        return read_tries(tmp_path / "tries.csv", columns, data or {})

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        "Query,shift 2\n\n QUERY ,Reward,Next Level,heat next,Valve,Notes\n,€,mm,°C,%,\n"
        '1,-2.5,508,3,,"slow, then fine"\n,,,,,\n2,-1.5,503,3.25,40%,\n,,,,,signed\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, saved_as=encoding) == TRIES


def test_a_workbook_is_read_from_the_sheets_that_have_tries(tmp_path):
    book = Workbook()
    book.active.append(["Fill in the next sheet"])
    sheet = book.create_sheet("Monday")
    for row in [], [*HEADER.split(","), "valve"], [1, -2.5, 508, 3], [2, -1.5, 503, 3.25, 40]:
        sheet.append(row)
    book.save(path := tmp_path / "tries.xlsx")
    assert read_tries(path, COLUMNS, {}) == TRIES
    book.copy_worksheet(sheet).title = "Tuesday"
    book.save(path)
    with pytest.raises(UserError, match=r"twice: .*Monday, row 3, and .*Tuesday, row 3"):
        read_tries(path, COLUMNS, {})


def test_the_logs_own_names_serve_too(read):
    names = {"reward": "profit", "next_observations": ["L2", "H2"]}
    assert read("query,H2,L2,profit\n1,3,508,-2.5", data={"columns": names}) == TRIES[:1]


def test_flags_and_a_discarded_row(read):
    text = f"{HEADER},terminated,discard\n1,-9,,,WAHR,no\n2,??,500,,,x\n"
    assert read(text) == [
        {"query": 1, "reward": -9, "terminated": True, "discard": False},
        {"query": 2, "discard": True},
    ]


def test_categories_stay_text(read):
    book = Codebook((Column("mode", ("A", "B")),), (Column("pump", ("OFF", "ON"), True),))
    coded = Columns((2,), ("mode=A", "mode=B"), ("pump",), DiscreteActions(2), book)
    assert read("query,next_mode,pump\n1, B ,on", coded) == [
        {"query": 1, "next_observation": {"mode": "B"}, "action": {"pump": "ON"}}
    ]
    with pytest.raises(UserError, match="row 2, column 'next_mode': 'C' is not one of 'A', 'B'"):
        read("query,next_mode\n1,C", coded)


def test_a_reward_that_is_also_observed_is_no_half_of_an_observation(read):
    columns = replace(COLUMNS, observation_names=("level", "reward"))
    assert read("query,reward\n1,5", columns) == [{"query": 1, "reward": 5}]


def test_the_logs_decimal_mark_settles_only_what_the_file_leaves_open(read):
    assert read("query;reward\n1;1,234", data={"decimal": "comma"})[0]["reward"] == 1.234
    assert read("query;reward\n1;1,234", data={"decimal": "point"})[0]["reward"] == 1234
    assert read(PLAIN, data={"decimal": "comma"}) == TRIES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Title\n{HEADER}\n1,2,3,", "row 3, column 'next_heat': it is empty"),
        (f"{HEADER},level\n1,2,3,4,5", "row 2, column 'heat': it is missing"),
        (f"{HEADER}\n1,2,3,4\n\n1,2,3,4", "Query 1 is there twice: .*row 2, and .*row 4"),
        (f"{HEADER}\n,2,3,4", "row 2, column 'query': '' is not a query's number"),
        (f"{HEADER}\n1.5,2,3,4", "'1.5' is not a query's number"),
        (f"{HEADER}\n1,yes,3,4", "column 'reward': 'yes' is not a number"),
        (f"{HEADER},valve\n1,2,3,4,#N/A", "column 'valve': '#N/A' is not a number"),
        (f"{HEADER},discard\n1,2,3,4,maybe", "'maybe' is neither yes nor no"),
        (f"{HEADER}\n1,2,5,3,4", "row 2: it has 5 cells"),
        (f"{HEADER},Reward\n1,2,3,4,5", "2 columns for 'reward'"),
        (f"{HEADER},vavle\n1,2,3,4,5", "'vavle' looks like 'valve'"),
        (f"{HEADER},Applied valve (%)\n1,2,3,4,5", "looks like 'valve'"),
        (f"{HEADER},discarded\n1,2,3,4,1", "'discarded' looks like 'discard'"),
        (f"{HEADER},done\n1,2,3,4,1", "'done' looks like 'terminated'"),
        ("query;reward\n1;1,234", "row 2, column 'reward': '1,234' could be .* add a zero"),
        ("try,reward\n1,2", "a column 'query'"),
        (HEADER, "has no tries"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(UserError, match=f"(?=.*tries.csv).*{message}"):
        read(text)


def test_the_command_records_all_of_a_file_or_none(pgo2, run, campaign, tmp_path):
    path, rows = tmp_path / "tries.csv", "2,-2,491,-3,490,-4,20,0\n1,-1,490,-4,480,-5,10,0\n"
    path.write_text(f"{HEADER},level,heat,valve,trim\n{rows}3,-3,492,-3,491,-3,101,0")
    assert pgo2("tell", run, "--file", path).status == 2 and campaign.status().used == 0
    path.write_text(f"{HEADER},level,heat,valve,trim\n{rows}")
    assert pgo2("tell", run, "--file", path).status == 0
    told = [(query["action"], query["next_observation"]) for query in campaign.status().queries]
    assert told == [([10, 0], [490, -4]), ([20, 0], [491, -3])]
