import csv
import json

import numpy as np
import pandas as pd


def test_the_table_keeps_names_as_text_and_grows_on_resume(train, tmp_path):
    names = ["=1+1", "@cos, sin", "-speed"]
    log = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (60, 5)))
    log.set_axis([*names, "+torque", "reward"], axis=1).to_csv(tmp_path / "log.csv", index=False)
    run = tmp_path / "run"
    status = train(
        run,
        *("task=custom", "task.env_id=Pendulum-v1", f"data.path={tmp_path / 'log.csv'}"),
        *(f"data.columns.observations={names}", "data.columns.actions=['+torque']"),
        *("evaluation.episodes=0", "offline.steps=10", "online.queries=2"),
        *("callbacks.table=callbacks.query_table.QueryTable", "callbacks.table.name=asked.csv"),
    )
    assert status == 0
    assert train(run, "resume=true", "offline.steps=10", "online.queries=4") == 0

    header, *rows = csv.reader((run / "asked.csv").read_text(encoding="utf-8").splitlines())
    assert header[1:5] == [*(f"observation {name}" for name in names), "action +torque"]
    assert all(name[0].isalpha() for name in header)
    assert all(len(row) == len(header) for row in rows)
    queries = json.loads((run / "journal.json").read_text())["queries"]
    assert [row[0] for row in rows] == ["1", "2", "3", "4"]
    assert [[float(row[4])] for row in rows] == [query["action"] for query in queries]


def test_a_snapshot_period_of_zero_is_refused_before_any_work(train, tmp_path, capsys):
    settings = "callbacks.keep=callbacks.snapshots.PolicySnapshots", "callbacks.keep.every=0"
    assert train(tmp_path / "run", *settings) == 2
    assert "every must be 1 or more" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
