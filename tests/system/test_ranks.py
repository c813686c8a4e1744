"""Two CPU ranks, over loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pgo2_lightning import load_policy

TWO = "trainer.devices=2"
WATCH = "callbacks.watch=lab_parts.Watch"
ENTRIES = {
    "train.py": [sys.executable, Path(__file__).parents[2] / "train.py"],
    "module": [sys.executable, "-m", "pgo2_lightning", "train"],
    "script": [Path(sys.executable).with_name("pgo2"), "train"],
}


def interrupt(how, phase, step, rank):
    spec = f"_target_:lab_parts.Interrupt,how:{how},phase:{phase},step:{step},rank:{rank}"
    return f"callbacks.stop={{{spec}}}"


def shell(lab, entry, *settings):
    """Returns only once every rank has ended, since each holds the pipes open."""
    for module in (Path(__file__).parent / "user").glob("*.py"):
        (lab.path / module.name).write_bytes(module.read_bytes())
    command = [*ENTRIES[entry], *settings]
    return subprocess.run(command, cwd=lab.path, capture_output=True, text=True, timeout=400)


@pytest.fixture(scope="module")
def tank(new_lab):
    lab = new_lab()
    lab.result = shell(lab, "train.py", *lab.settings("Tank"), TWO, WATCH)
    return lab


@pytest.fixture(scope="module")
def corridor(new_lab):
    """With no run.dir, and one evaluation episode, which leaves the second rank with none."""
    lab = new_lab()
    settings = TWO, WATCH, "run.dir=null", "evaluation.episodes=1", "online.shortlist=2"
    compare = "callbacks.compare=lab_parts.CompareSearches"
    lab.result = shell(lab, "script", *lab.settings("Corridor"), *settings, compare)
    (lab.run,) = (lab.path / "runs").iterdir()
    return lab


@pytest.fixture(params=["tank", "corridor"])
def both(request):
    return request.getfixturevalue(request.param)


def test_one_summary_and_nothing_else_is_printed(both):
    assert (both.result.returncode, both.result.stderr) == (0, "")
    assert both.result.stdout.startswith("Log: ")
    assert both.result.stdout.count("Run folder") == 1


def test_ranks_hold_equal_weights_after_every_step_of_every_phase(both):
    first, second = both.lines("watch-0.jsonl"), both.lines("watch-1.jsonl")
    assert [line["phase"] for line in first] == 12 * ["offline"] + 12 * ["online"] + 4 * [
        "final_fit"
    ]
    assert [line["weights"] for line in first] == [line["weights"] for line in second]
    assert len({line["weights"] for line in first}) == len(first)


@pytest.mark.slow
def test_ranks_train_in_the_model_alike(lab):
    settings = "dynamics.policy_steps=5", "online.final_fit=lessons", "online.strategy=q_greedy"
    result = shell(lab, "module", *lab.settings("Tank"), TWO, WATCH, *settings)
    assert (result.returncode, result.stderr) == (0, "")
    first, second = lab.lines("watch-0.jsonl"), lab.lines("watch-1.jsonl")
    assert [line["weights"] for line in first] == [line["weights"] for line in second]
    assert first[-1]["phase"] == "final_fit" and first[-1]["weights"] != first[-2]["weights"]
    assert len(lab.steps()) == 12 and lab.json("results.json")["online"]["gain"]


def test_ranks_draw_different_batches_and_both_count(tank, finished):
    first, second = tank.lines("watch-0.jsonl")[:12], tank.lines("watch-1.jsonl")[:12]
    assert all(a["rows"] != b["rows"] for a, b in zip(first, second, strict=True))
    alone = finished("Tank", WATCH).lines("watch-0.jsonl")
    assert alone[0]["rows"] == first[0]["rows"]
    assert alone[0]["weights"] != first[0]["weights"]


def test_exactly_the_budget_is_spent_by_the_first_rank(tank):
    assert [line.split()[0] for line in tank.steps()] == 12 * ["0"]


def test_a_rank_without_episodes_leaves_the_mean_alone(corridor):
    # No start is within the two steps allowed of the goal, and each step costs 1.
    assert corridor.json("results.json")["offline"]["return"] == -2


def check_searches(lab):
    for rank in (0, 1):
        searches = lab.lines(f"search-{rank}.jsonl")
        assert len(searches) == 12
        for shards, (action, row, distance), whole in searches:
            assert shards == 2
            assert [action, row, distance] == [
                pytest.approx(whole[0]),
                whole[1],
                pytest.approx(whole[2]),
            ]


def test_the_sharded_search_equals_one_ranks_on_discrete_actions(corridor):
    check_searches(corridor)


@pytest.mark.slow
def test_sigterm_and_resume_with_the_sharded_search_on_a_box(lab, tank):
    compare = "callbacks.compare=lab_parts.CompareSearches"
    settings = *lab.settings("Tank"), TWO, compare, interrupt("SIGTERM", "offline", 6, rank=1)
    stopped = shell(lab, "module", *settings)
    assert stopped.returncode == 143
    assert stopped.stderr == "Stopped and saved. Go on with: pgo2 train run.dir=run resume=true\n"
    assert lab.resume(interrupt("SIGINT", "online", 5, rank=0)) == 130
    assert lab.resume("callbacks.stop=null") == 0
    assert (lab.outcome(), lab.steps()) == (tank.outcome(), tank.steps())
    check_searches(lab)


def test_a_users_error_ends_both_ranks_with_status_2(lab, capfd):
    assert lab.train("Tank", TWO, WATCH, "task.env_kwargs.broken_at=3") == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert "Query 3" in message
    with pytest.raises(ProcessLookupError):
        os.kill(lab.lines("watch-1.jsonl")[0]["pid"], 0)


@pytest.mark.slow
def test_an_error_on_the_second_rank_alone_is_reported(lab):
    status, output = lab.train_apart("Tank", TWO, interrupt("error", "offline", 3, rank=1))
    assert status == 2
    assert "The valve is stuck." in output
    assert "Traceback" not in output


@pytest.mark.slow
def test_killing_the_first_rank_leaves_no_orphan(lab):
    killed = shell(lab, "module", *lab.settings("Tank"), TWO, interrupt("SIGKILL", "online", 3, 0))
    assert (killed.returncode, killed.stderr) == (-signal.SIGKILL, "")
    assert lab.resume("trainer.devices=1", "callbacks.stop=null") == 0
    assert len(lab.steps()) == 12


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("task", ["Tank", "grid"])
def test_every_phase_runs_and_resumes_on_gpus(task, devices, lab):
    if torch.cuda.device_count() < devices:
        pytest.skip(f"needs {devices} CUDA devices")
    settings = "trainer.accelerator=gpu", f"trainer.devices={devices}", "online.final_fit=lessons"
    settings += WATCH, "evaluation.episodes=2", "report.plots=true"
    assert lab.train(task, *settings, interrupt("SIGTERM", "offline", 6, 0)) == 143
    assert lab.resume(interrupt("SIGTERM", "online", 5, 0)) == 143
    assert lab.resume("callbacks.stop=null") == 0
    first, last = lab.lines("watch-0.jsonl"), lab.lines(f"watch-{devices - 1}.jsonl")
    assert {line["device"] for line in first} == {"cuda"}
    assert [line["weights"] for line in first] == [line["weights"] for line in last]
    assert lab.json("results.json")["online"]["queries"] == 12
    assert load_policy(lab.run).act([[0, 0], [1, 1]]).shape[0] == 2
