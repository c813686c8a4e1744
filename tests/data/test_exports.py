"""A plant's exports, in the shapes that historians and spreadsheets give them."""

import json
import shlex
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.cli.main import main
from pgo2_lightning.data import limits, sources
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.loading import load_configured, load_later
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.storage import open_log, save_log

RANDOM, ROWS = np.random.default_rng(0), np.arange(120)
TIMES = pd.Series(pd.date_range("2026-03-02 06:00", periods=120, freq="min"))
HEAT, VALVE = (60 + RANDOM.normal(size=120).cumsum()).round(2), RANDOM.integers(101, size=120)
CLEAN = pd.DataFrame({"time": TIMES, "obs": HEAT, "action": VALVE, "reward": -ROWS / 4})
MODE = np.where((ROWS >= 50) & (ROWS < 60), "MAINT", "AUTO")
TAGS = {"observations": ["TT-1"], "actions": ["FV-1"]}
BOUNDS = BoxActions((0.0,), (100.0,))


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="log.csv"):
        kind = {"csv": "csv", "xlsx": "excel", "parquet": "parquet"}[name.rpartition(".")[2]]
        getattr(frame, f"to_{kind}")(tmp_path / name, index=False)
        return tmp_path / name

    return save


def test_several_files_are_one_log_however_they_are_named(saved, tmp_path, assert_same):
    shouting = CLEAN[70:].iloc[:, ::-1].rename(columns=str.upper)
    files = [
        saved(shouting, "m10.csv"),
        saved(CLEAN[:30], "m1.csv"),
        saved(CLEAN[20:70], "m2.xlsx"),
    ]
    (tmp_path / "README.txt").write_text("From the historian")
    (tmp_path / "_packed").mkdir()
    with zipfile.ZipFile(packed := tmp_path / "_packed/all.zip", "w") as archive:
        for file in files:
            archive.write(file, f"march/{file.name}")
    for source in (files, f"[{','.join(map(str, files))}]", tmp_path / "m*", tmp_path, packed):
        assert_same(log := load_transitions(source), load_transitions(CLEAN))
        assert (log.times == TIMES[:-1]).all()


def test_without_times_no_transition_joins_two_files(saved):
    untimed = CLEAN.drop(columns="time")
    log = load_transitions([saved(untimed[:30], "a.csv"), saved(untimed[30:], "b.csv")])
    assert np.flatnonzero(log.truncated).tolist() == [28, 117]


def test_a_fault_among_several_files_names_its_own(saved, tmp_path, monkeypatch):
    first = saved(CLEAN[:30], "a.csv")
    with pytest.raises(UserError, match=r"b\.csv, row 4\), column 'obs'"):
        load_transitions([first, saved(CLEAN.assign(obs=CLEAN.obs.drop(32))[30:], "b.csv")])
    with pytest.raises(UserError, match=r"b\.csv has 'obs', 'obs_2' for the observations"):
        load_transitions([first, saved(CLEAN[30:].assign(obs_2=1), "b.csv")])
    with pytest.raises(UserError, match="names 0 files"):
        load_transitions(tmp_path / "*.tsv")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("b.csv", "obs,action,reward\n1,1,1\n2,oops,1\n3,1,1\n")
    with pytest.raises(UserError, match=r"a\.zip.b\.csv, row 3"):
        load_transitions(tmp_path / "a.zip")
    monkeypatch.setattr(sources, "MAX_TEXT_BYTES", 10)
    with pytest.raises(UserError, match="too large"):
        load_transitions(tmp_path / "a.zip")


def test_a_long_table_over_the_limit_is_refused_before_it_is_read(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_READINGS", 100)
    with pytest.raises(UserError, match=r"by its start, is too large.*readings"):
        load_transitions(saved(long_table(TT_1=(ROWS, HEAT), FV_1=(ROWS, VALVE))), columns=TAGS)


def test_a_workbooks_sheets(tmp_path, assert_same):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["Tank 3"]}).to_excel(book, sheet_name="Notes")
        CLEAN[:60].to_excel(book, sheet_name="Early", startrow=3, index=False)
        CLEAN[60:].to_excel(book, sheet_name="Late", index=False)
    assert_same(load_transitions(path), load_transitions(CLEAN))
    assert load_transitions(path, sheet="Early").source_rows[[0, -1]].tolist() == [5, 63]
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match="damaged"):
        load_transitions(path)


def test_units_repeated_headers_and_percent_signs(table, assert_same):
    header, *lines = CLEAN.assign(action=[f"{v} %" for v in VALVE]).to_csv(index=False).splitlines()
    top = [header, ",degC,%,1/h"]
    path = table("\n".join([*top, *lines[:50], "\ufeff" + top[0], top[1], *lines[50:]]))
    assert_same(load_transitions(path), load_transitions(CLEAN))


def test_an_id_on_each_episodes_first_row(saved, assert_same):
    ids = pd.Series(ROWS // 40).map("batch {}".format)
    log = load_transitions(saved(CLEAN.assign(episode=ids.where(ROWS % 40 == 0))))
    assert_same(log, load_transitions(CLEAN.assign(episode=ids)))


@pytest.mark.parametrize("start", ["2026-03-29 00:30", "2026-10-25 00:10"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_change_of_the_clocks(start, direction, saved, assert_same):
    true = pd.date_range(start, periods=120, freq="min")
    local = true.tz_localize("UTC").tz_convert("Europe/Berlin")
    for stamps in (local, local.tz_localize(None), local.strftime("%d.%m.%Y %H:%M %Z")):
        path = saved(CLEAN.assign(time=stamps)[::direction])
        assert_same(
            log := load_transitions(path, timezone="Europe/Berlin"), load_transitions(CLEAN)
        )
        assert (log.times == true[:-1]).all()
    assert len(load_transitions(path)) == 118  # without the zone, the change is a gap
    with pytest.raises(UserError, match=r"data\.timezone must be"):
        load_transitions(path, timezone="Berlin")


def test_dates_whose_order_is_in_doubt_ask_for_the_setting(saved):
    days = np.where(ROWS < 60, "02/03/2026 ", "03/02/2026 ")
    path = saved(CLEAN.assign(time=days + TIMES.dt.strftime("%H:%M")))
    with pytest.raises(UserError, match=r"row 2, column 'time'.*data\.day_first=true"):
        load_transitions(path)
    assert load_transitions(path, day_first=False).times[0] == np.datetime64("2026-02-03T06:00")
    assert load_transitions(path, day_first=True).times[0] == np.datetime64("2026-02-03T07:00")


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("resample", [None, "1min"])
def test_where_never_joins_across_what_it_drops(name, resample, saved):
    frame = CLEAN.assign(**{"Loop mode": MODE, "action": CLEAN.action.where(MODE == "AUTO")})
    log = load_transitions(saved(frame, name), where='`Loop mode` == "AUTO"', resample=resample)
    kept = np.r_[0:49, 60:119]
    assert (log.next_observations[:, 0] == np.float32(HEAT[kept + 1])).all()
    assert np.flatnonzero(log.truncated).tolist() == [48, 107]


def test_where_reads_numbers_dates_and_other_systems(saved, assert_same):
    path = saved(CLEAN.assign(batch=20260301 + ROWS // 30))
    assert len(load_transitions(path, where="batch == 20260302 or batch == 20260304")) == 58
    assert (
        len(load_transitions(path, where='"2026-03-02 06:10" <= time < "2026-03-02 07:00"')) == 49
    )
    assert len(load_transitions(CLEAN.drop(columns="time"), where="reward != -1")) == 117
    both = pd.concat([CLEAN.assign(unit="north"), CLEAN.assign(unit="south", obs=HEAT[::-1])])
    path = saved(both.sort_values("time", kind="stable"))
    assert_same(load_transitions(path, where="unit == 'north'"), load_transitions(CLEAN))
    with pytest.raises(UserError, match=r"keeps no row\. 'unit' has 'north', 'south'"):
        load_transitions(path, where="unit == 'east'")


def long_table(**tags):
    pieces = []
    for tag, (rows, values) in tags.items():
        late = pd.to_timedelta(np.random.default_rng(len(pieces)).integers(-3, 4, len(rows)), "s")
        times = TIMES.to_numpy()[rows] + late
        pieces.append(pd.DataFrame({"Tag": tag.replace("_", "-"), "Time": times, "Value": values}))
    return pd.concat(pieces).astype({"Value": str})


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("resample", [None, "60s"])
def test_a_long_table_is_pivoted(name, resample, saved):
    frame = long_table(
        TT_1=(ROWS, HEAT),
        FV_1=(ROWS, VALVE),
        Flow=(ROWS[::5], ROWS[::5]),
        Pump=([0, 100], ["OFF", "ON"]),
        Mode=([0, 50, 60], ["AUTO", "MAINT", "AUTO"]),
    )
    log = load_transitions(
        saved(frame.sort_values("Time"), name),
        columns=TAGS | {"observations": ["TT-1", "Flow", "Pump"]},
        reward="-abs(next_`TT-1` - 60)",
        where='Mode == "AUTO"',
        resample=resample,
    )
    kept = np.r_[0:49, 60:119]
    assert (log.observations == np.float32([HEAT, ROWS // 5 * 5, ROWS >= 100]).T[kept]).all()
    assert (log.actions == VALVE[kept]).all() and (log.times == TIMES[kept]).all()
    np.testing.assert_allclose(log.rewards, -np.abs(HEAT[kept + 1] - 60), atol=1e-5)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_long_tables_readings_can_be_kept_by_their_quality(name, saved):
    frame = long_table(TT_1=(ROWS, np.where(ROWS == 40, 0, HEAT)), FV_1=(ROWS, VALVE))
    frame["Quality"] = np.where(np.arange(240) == 40, "Bad", "Good")
    path = saved(frame, name)
    log = load_transitions(path, columns=TAGS, where='Quality == "Good"', rewardless=True)
    assert (log.times == TIMES[np.r_[0:39, 41:119]]).all()


def test_a_file_for_each_tag_and_a_sensor_that_falls_silent(saved):
    heard = np.r_[0:40, 45:120]
    tags = long_table(TT_1=(heard, HEAT[heard])), long_table(FV_1=(ROWS, VALVE))
    files = [saved(tag, f"{index}.csv") for index, tag in enumerate(tags)]
    log = load_transitions(files, columns=TAGS, rewardless=True)
    assert (log.times == TIMES[np.r_[0:39, 45:119]]).all()
    other = saved(long_table(TT_1=(heard, HEAT[heard] + 1)))
    with pytest.raises(UserError, match="two values at one time"):
        load_transitions([*files, other], columns=TAGS, rewardless=True)


def test_resampling_takes_the_first_observation_and_the_mean_action(saved):
    path = saved(CLEAN.assign(obs_lab=pd.Series(ROWS).where(ROWS % 10 == 0)))
    with pytest.raises(UserError, match=r"different rates.*data\.resample"):
        load_transitions(path)
    log = load_transitions(path, resample="5min")
    assert (log.observations == np.float32([HEAT, ROWS // 10 * 10]).T[:-5:5]).all()
    np.testing.assert_allclose(log.actions[:, 0], VALVE.reshape(-1, 5).mean(1)[:-1], rtol=1e-6)
    for setting, message in (("10s", "finer than the log"), ("5", "such as 30s"), ("x", "such as")):
        with pytest.raises(UserError, match=message):
            load_transitions(path, resample=setting)


def test_a_later_export_takes_the_logs_columns_and_codebook(saved, tmp_path):
    frame = CLEAN.assign(obs_grade=np.resize(["low", "high", "mid"], 120))
    config = DataConfig(str(saved(frame)), reward="-abs(obs - 60)")
    save_log(load_configured(config, BOUNDS), tmp_path / "log.npz")
    log = open_log(tmp_path / "log.npz")
    assert (log.times == TIMES[:-1]).all()

    def later(frame, config=config):
        return load_later(config, saved(frame, "later.csv"), log, BOUNDS)

    month = later(frame.assign(obs_grade="mid").iloc[:, ::-1])
    assert (month.observation_names, month.codebook) == (log.observation_names, log.codebook)
    assert month.observations[0].tolist() == [np.float32(HEAT[0]), 0, 0, 1]
    assert (month.rewards == log.rewards).all()
    novel = frame.assign(obs_grade=frame.obs_grade.mask(ROWS == 7, "super"))
    assert len(later(novel, replace(config, drop_bad_rows=True))) == 117
    for changed, cause in (
        (novel, "row 9.*'super'.*not one of 'high', 'low', 'mid'"),
        (CLEAN, "the run's log has 'obs', 'obs_grade'"),
        (frame[::5], "a row every 300 s, and the run's log every 60 s"),
    ):
        with pytest.raises(UserError, match=cause):
            later(changed)


@pytest.mark.parametrize("long", [False, True])
def test_inspect_ends_with_a_command_that_runs(long, saved, tmp_path, capsys):
    heat = pd.Series(HEAT).astype(str).mask(ROWS == 9, "Bad Input")
    frame = pd.DataFrame({"Time": TIMES, "FV-1 (%)": VALVE, "TT-1, top": heat, "Mode": MODE})
    path = saved(frame.melt("Time", var_name="Tag") if long else frame, "raw export.csv")
    assert main(["inspect", str(path)]) == 0
    command = capsys.readouterr().out.rpartition("\n  pgo2 ")[2].replace("\\\n", "")
    quick = "algo=bc", "offline.steps=2", "report.plots=false", "report.progress=false"
    assert main([*shlex.split(command), *quick, f"run.dir={tmp_path / 'run'}"]) == 0
    spaces = json.loads((tmp_path / "run/spaces.json").read_text())
    assert (spaces["observation_names"], spaces["action_names"]) == (["TT-1, top"], ["FV-1 (%)"])
    assert len(open_log(tmp_path / "run/log.npz")) == 106


def test_a_spreadsheets_count_of_days_is_a_date(saved):
    frame = long_table(TT_1=(ROWS, HEAT), FV_1=(ROWS, VALVE))
    days = (frame.Time - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    log = load_transitions(saved(frame.assign(Time=days.round(10))), columns=TAGS, rewardless=True)
    assert (log.times == TIMES[:-1]).all() and (log.actions == VALVE[:-1]).all()
    seconds = load_transitions(CLEAN.assign(time=46083 + ROWS / 10)).times
    assert seconds[1] == 46083.1
