import csv
import json
import shutil
import signal
from contextlib import chdir

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pgo2_lightning.benchmark.records import Store
from pgo2_lightning.benchmark.report.figures import scores_figure
from pgo2_lightning.benchmark.report.page import write_report
from pgo2_lightning.benchmark.report.results import Results, cell_table
from pgo2_lightning.cli.main import main

MINE = "=1+1 | <b>_&"
FEW = "--methods", MINE, "--budgets", "2", "--no-control"


def table(folder, name):
    with (folder / "report" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_cell_is_what_train_gives_and_offline_training_happens_once(whole, tmp_path):
    assert whole.updates().count("100 0") == 1
    assert whole.updates().count("100 16") == 4  # two budgets, and their controls
    settings = """algo=bcq seed=101 online.queries=4 offline.steps=16 offline.batch_size=8
    model.width=8 task.log_rows=500 online.updates_per_query=1 evaluation.max_starts=2
    evaluation.max_steps=10 report.plots=false run.dir=run"""
    with chdir(tmp_path):
        assert main(["train", *settings.split()]) == 0
    results, cells = json.loads((tmp_path / "run/results.json").read_text()), whole.cells()
    for phase, stage in (("offline", "m0"), ("online", "m4")):
        found = cells["bcq", 101, stage]["starts"]["unseen"]["return"]
        assert found == pytest.approx(results[phase]["return"])
    assert [cells["bcq", 101, stage].get("queries", 0) for stage in ("m4", "m4-control")] == [4, 0]
    assert "does not suit discrete actions" in cells["td3bc", 100, "m4"]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["pgo2", "cql", "o2rl"])
def test_a_budget_that_goes_on_from_a_smaller_one_learns_what_it_would_alone(algo, bench):
    common = "grid.yaml", "--methods", algo, "--seeds", "100", "--workers", "1"
    common += "online.fit_steps=5", "online.guard=false", "online.metric_updates=2"
    common += "metric.updates=1", "metric.batch_size=8"
    learned = []
    for budgets in ("2,4", "4"):
        assert bench.call(*common, "--budgets", budgets, "--out", budgets) == 0
        files = sorted((bench.path / budgets).rglob("m4-*/checkpoints/online.pt"))
        learned.append([torch.load(file)["weights"] for file in files])
    assert len(learned[0]) == 2  # with its control
    torch.testing.assert_close(*learned, rtol=0, atol=0)
    for run in (bench.path / "2,4").rglob("m4-*/tensorboard"):
        events = EventAccumulator(str(run)).Reload()
        tag = next(tag for tag in events.Tags()["scalars"] if tag.startswith("online/loss"))
        assert len(events.Scalars(tag)) == (4 if algo == "o2rl" else 2)


def test_an_ablation_may_keep_to_some_tasks(bench, capsys):
    grid = "tasks: {a: {task: gridworld}, b: {task: gridworld}}\nbudgets: 5\nseeds: 100\n"
    counts = []
    for only in ("", "only: [b]", "only: [c]", "only: b"):
        (bench.path / "grid.yaml").write_text(f"{grid}ablations: {{x: {{{only}}}}}")
        bench.call("grid.yaml", "--dry-run")
        counts.append("".join(capsys.readouterr()))
    for text, words in zip(counts, ("12 cells", "10 cells", "'c'", "a list of tasks"), strict=True):
        assert words in text


def test_the_report_comes_from_the_result_files_alone(whole, tmp_path):
    shutil.copytree(whole.out, tmp_path / "out", ignore=shutil.ignore_patterns("runs", "report"))
    assert main(["benchmark", "--report", str(tmp_path / "out")]) == 0
    first, again = (
        {path.name: path.read_bytes() for path in (out / "report").iterdir()}
        for out in (whole.out, tmp_path / "out")
    )
    assert first == again
    assert {"figure2.png", "figure3.png", "figure4.png", "curves.png", "table1.tex"} <= set(first)
    for path in (tmp_path / "out").rglob("*.json"):
        assert str(whole.path) not in path.read_text()


def test_the_tables_hold_the_cells_means_under_each_protocol(whole):
    cells = whole.cells()
    for name, method, stage in (
        ("table1", "bcq", "m4"),
        ("as_trained", "bcq", "m0"),
        ("as_trained", MINE, "m4"),
    ):
        (row,) = (row for row in table(whole.out, name) if row["Method"].lstrip("'") == method)
        scores = [cells[method, seed, stage]["starts"]["unseen"]["score"] for seed in (100, 101)]
        assert float(row["gridworld, unseen"]) == pytest.approx(sum(scores) / 2, rel=1e-5)
        assert float(row["gridworld, unseen low"]) <= min(scores)
        assert row["Queries"] == stage[1:]


def test_scores_that_are_all_zero_get_a_plain_axis(whole):
    cells = cell_table(Store(whole.out)).assign(score=0.0)
    low, high = scores_figure(Results(cells)).axes[0].get_xlim()
    assert low < -0.01 and high > 0.01


def test_a_task_without_scores_is_reported_in_returns(whole, tmp_path):
    cells = cell_table(Store(whole.out)).assign(score=float("nan"))
    cells["return"] /= 1000
    write_report(Results(cells), tmp_path / "report")
    expected = cells.query("method == 'bc' and budget == 0 and starts == 'unseen'")["return"].mean()
    found = table(tmp_path, "table1")[1]["gridworld (return), unseen"]
    assert float(found) == pytest.approx(expected)
    page = (tmp_path / "report" / "report.md").read_text(encoding="utf-8")
    shown = page.partition("| bc | 0 | ")[2].split()[0].replace("−", "-")
    assert float(shown) == pytest.approx(expected, rel=0.02)


def test_an_empty_grid_is_refused(bench, capsys):
    (bench.path / "grid.yaml").write_text("# tasks: [maze2d]\n")
    assert bench.call("grid.yaml") == 2
    assert "grid.yaml: it is empty" in capsys.readouterr().err


def test_a_label_stays_text(whole):
    report = whole.out / "report"
    assert f"'{MINE}" in [row["Method"] for row in table(whole.out, "table1")]
    assert r"| =1+1 \| \<b\>\_\& |" in (report / "report.md").read_text(encoding="utf-8")
    assert r"=1+1 $|$ $<$b$>$\_\& &" in (report / "table1.tex").read_text(encoding="utf-8")


def test_only_what_has_changed_is_run_again(whole, bench, capsys, monkeypatch):
    shutil.copytree(whole.out, bench.out)
    monkeypatch.syspath_prepend(bench.path)

    def left(*arguments):
        assert bench.call("grid.yaml", *arguments, "--out", "out", "--dry-run") == 0
        return capsys.readouterr().out.partition("cells. ")[2].strip()

    assert left() == "0 jobs to run, of which 0 train offline."
    assert left("online.replay_share=0.5", *FEW) == "2 jobs to run, of which 0 train offline."
    assert left("offline.lr=0.01", *FEW) == "4 jobs to run, of which 2 train offline."
    assert left("--seeds", "100-102", *FEW) == "3 jobs to run, of which 1 train offline."
    with (bench.path / "mine.py").open("a") as source:
        source.write("        # edited\n")
    assert left() == "10 jobs to run, of which 2 train offline."


@pytest.mark.slow
def test_it_survives_failures_and_a_kill_and_ends_as_an_unbroken_run_does(whole, bench):
    arguments = "run.checkpoint_every=4", *FEW
    (bench.path / "at-100-9").write_text("kill all")
    assert bench.run(*arguments, "--seeds", "100").returncode == -9
    (bench.path / "at-100-17").write_text("raise")
    (bench.path / "at-101-5").write_text("kill")
    assert bench.run(*arguments).returncode == 1
    assert bench.updates().count("100 0") == 1
    reasons = {row["Seeds"]: row["Reason"] for row in table(bench.out, "absent")}
    assert reasons["100"] == "RuntimeError: out of luck" and "signal 9" in reasons["101"]
    assert bench.cells()[MINE, 100, "m0"]["status"] == "done"
    assert bench.run(*arguments).returncode == 0
    assert bench.cells() == {key: whole.cells()[key] for key in bench.cells()}
    assert not (bench.out / "report" / "absent.csv").exists()


@pytest.mark.slow
def test_asked_to_stop_it_saves_and_goes_on_from_there(whole, bench):
    (bench.path / "at-100-9").write_text("stop")
    stopped = bench.run(*FEW, "--seeds", "100")
    assert stopped.returncode == 128 + signal.SIGTERM and "Stopped" in stopped.stderr
    assert (MINE, 100, "m0") not in bench.cells()
    assert bench.run(*FEW, "--seeds", "100").returncode == 0
    assert bench.updates().count("100 0") == 1
    assert bench.cells() == {key: whole.cells()[key] for key in bench.cells()}


@pytest.mark.slow
def test_submitits_local_executor_gives_the_same_cells(whole, bench):
    pytest.importorskip("submitit")
    done = bench.run(*FEW, "--seeds", "100", "--launcher", "local", "--launch", "timeout_min=5")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(bench.cells()) == 3
    assert bench.cells() == {key: whole.cells()[key] for key in bench.cells()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("quik", "neither a file nor a preset"),
        ("--methods cqll", "Did you mean 'cql'"),
        ("--seeds 3-1", "whole numbers"),
        ("seed=1", "See --seeds"),
        ("offline.step=1", "Did you mean 'offline.steps'"),
        ("--budgets 20000", "online.queries must be"),
        ("trainer.devices=2", "Each cell takes one rank"),
        ("--report .", "holds no benchmark"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(arguments, words, bench, capsys):
    assert bench.call(*arguments.split()) == 2
    assert words in capsys.readouterr().err
    assert not (bench.path / "runs").exists()


@pytest.mark.parametrize(
    ("preset", "cells"),
    [
        ("quick", 198),
        ("paper", 2760),
        ("paper --ablations none --tasks power --seeds 0", 1 + 9 * 11),
        ("paper --ablations only --tasks power --seeds 0", 1 + 11 + 19 * 2),
    ],
)
def test_each_preset_composes(preset, cells, bench, capsys):
    assert bench.call(*preset.split(), "--dry-run") == 0
    assert f"{cells:,} cells" in capsys.readouterr().out
