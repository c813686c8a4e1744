"""However a run is cut short, it ends as it would have, and no query is asked twice."""

import shutil
import signal
from pathlib import Path

import pytest
import torch

CALM = "callbacks.stop=null"


def interrupt(how, phase, step, times=1):
    spec = f"_target_:lab_parts.Interrupt,how:{how},phase:{phase},step:{step},times:{times}"
    return f"callbacks.stop={{{spec}}}"


def stop(lab, task, how, *settings):
    if how == "SIGKILL":
        assert lab.train_apart(task, *settings)[0] == -signal.SIGKILL
    else:
        assert lab.train(task, *settings) == 128 + getattr(signal, how)


# The target period is 4 and checkpoints fall on 5, 10 and 12; episodes last 9 steps.
@pytest.mark.parametrize(
    ("task", "how", "phase", "step"),
    [
        ("Tank", "SIGINT", "offline", 6),
        ("Tank", "SIGTERM", "offline", 8),
        ("Tank", "SIGTERM", "offline", 12),
        ("Tank", "SIGKILL", "offline", 2),
        ("Tank", "SIGKILL", "offline", 8),
        ("Tank", "SIGINT", "online", 9),
        ("Tank", "SIGTERM", "online", 4),
        ("Tank", "SIGKILL", "online", 5),
        ("Tank", "SIGKILL", "online", 11),
        ("Tank", "SIGINT", "final_fit", 2),
        ("Tank", "SIGKILL", "final_fit", 2),
        ("Corridor", "SIGKILL", "online", 5),
        ("grid", "SIGINT", "offline", 7),
        ("grid", "SIGKILL", "online", 11),
        ("grid", "SIGTERM", "final_fit", 2),
    ],
)
def test_a_resumed_run_ends_bit_for_bit_the_same(task, how, phase, step, lab, finished):
    # On the grid, the default final fit has lessons to teach.
    extra = ["online.final_fit=lessons"] if task == "grid" else []
    whole = finished(task, *extra)
    stop(lab, task, how, interrupt(how, phase, step), *extra)
    assert not (lab.run / "policies/history.json").exists()
    assert lab.resume(CALM) == 0
    assert lab.outcome() == whole.outcome()
    assert lab.steps() == whole.steps()
    assert len(lab.steps()) == (0 if task == "grid" else 12)


IN_MODEL = "dynamics.policy_steps=5", "online.final_fit=lessons", "online.strategy=q_greedy"


@pytest.mark.parametrize(
    ("how", "phase", "step"),
    [("SIGTERM", "offline", 12), ("SIGKILL", "online", 5), ("SIGINT", "final_fit", 2)],
)
def test_so_does_one_that_trains_in_the_model(how, phase, step, lab, finished):
    whole = finished("Tank", *IN_MODEL)
    stop(lab, "Tank", how, interrupt(how, phase, step), *IN_MODEL)
    (lab.run / "dynamics.pt").unlink(missing_ok=True)  # which only saves time
    assert lab.resume(CALM) == 0
    assert lab.outcome() == whole.outcome()
    assert whole.json("results.json")["online"]["gain"]["value"] != 0


def test_a_signal_saves_that_very_step_and_says_how_to_go_on(lab, capsys):
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    assert lab.train("Tank", interrupt("SIGTERM", "offline", 7)) == 143
    assert torch.load(lab.run / "checkpoints/offline.ckpt", weights_only=True)["global_step"] == 7
    assert "pgo2 train run.dir=run resume=true" in capsys.readouterr().err
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == handlers


def test_a_signal_before_the_first_step_is_not_lost(lab):
    assert lab.train("Tank", "datamodule=lab_parts.FirstRows", "datamodule.stop=true") == 143
    assert not (lab.run / "checkpoints").exists()


def test_a_second_ctrl_c_does_not_wait(lab, finished):
    with pytest.raises(SystemExit) as raised:
        lab.train("Tank", interrupt("SIGINT", "online", 3, times=2))
    assert raised.value.code == 130
    assert lab.resume(CALM) == 0
    assert (lab.outcome(), lab.steps()) == (finished("Tank").outcome(), finished("Tank").steps())


def test_a_kill_between_any_two_writes_loses_nothing(lab, new_lab, monkeypatch):
    settings, copies, replace = [*lab.settings("Tank"), "online.queries=3"], [], Path.replace

    def replace_and_copy(draft, target):
        # Just before the rename: the last write is in place, and this one's draft lies about.
        copies.append(new_lab())
        shutil.copytree(lab.run, copies[-1].run)
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        assert lab.command("train", *settings) == 0
    assert len(copies) >= 14
    for copy in copies:
        spent = (
            len(copy.json("journal.json")["queries"]) if (copy.run / "journal.json").exists() else 0
        )
        assert copy.command("train", *settings, "resume=true") == 0
        assert copy.outcome() == lab.outcome()
        assert copy.steps() == lab.steps()[spent:]
        assert not list(copy.run.rglob(".draft-*"))


def test_resuming_a_finished_run_changes_nothing(lab, finished, capsys):
    shutil.copytree(finished("Tank").run, lab.run)
    before = lab.files()
    assert lab.resume() == 0
    assert lab.files() == before
    assert lab.steps() == []
    assert "Update accepted" in capsys.readouterr().out


def test_resuming_respects_a_rollback_and_a_later_adapt(lab, capsys):
    assert lab.train("Tank", "online.queries=2", "evaluation.episodes=1") == 0
    assert lab.command("rollback", "run") == lab.resume() == 0
    results = lab.json("results.json")
    assert lab.json("policies/history.json")["current"] == "offline"
    assert results["online"]["starts"] == results["offline"]["starts"]
    assert lab.command("adapt", "run") == lab.resume() == 0
    assert "No environment" not in capsys.readouterr().out


@pytest.mark.parametrize("first", [0, 5])
def test_a_raised_budget_ends_as_if_it_had_been_given_at_first(first, lab, finished):
    assert lab.train("Tank", f"online.queries={first}") == 0
    assert lab.resume("online.queries=12") == 0
    assert (lab.outcome(), lab.steps()) == (finished("Tank").outcome(), finished("Tank").steps())


def test_when_a_raised_budget_is_declined_the_offline_policy_is_current(lab, monkeypatch):
    from pgo2_lightning.queries.acceptance import Verdict
    from pgo2_lightning.queries.learner import OnlineLearner

    assert lab.train("Tank", "online.queries=2") == 0
    monkeypatch.setattr(OnlineLearner, "finalise", lambda *_: (None, Verdict(False, "worse")))
    assert lab.resume("online.queries=3") == 0
    assert lab.json("policies/history.json")["current"] == "offline"
    assert (lab.run / "policies/adapted-1.pt").exists()


@pytest.mark.parametrize(
    ("task", "setting", "warns"),
    [("WiredTank", "seed=0", True), ("Tank", "task.restore_state=false", False)],
)
def test_without_a_snapshot_a_new_episode_begins(task, setting, warns, lab, capsys):
    assert lab.train(task, setting, interrupt("SIGTERM", "online", 4)) == 143
    before = lab.json("journal.json")["queries"]
    assert lab.resume(CALM) == 0
    queries = lab.json("journal.json")["queries"]
    assert queries[:4] == before
    assert len(queries) == len(lab.steps()) == 12
    assert queries[4]["observation"][1] == 0 != queries[3]["next_observation"][1]
    assert ("query 5 begins a new episode" in capsys.readouterr().err) == warns


def test_a_replaced_encoder_learns_and_resumes(lab, finished):
    encoder = "model.encoder=lab_parts.Encoder", "model.encoder.size=3"
    assert lab.train("Tank", *encoder, interrupt("SIGTERM", "offline", 6)) == 143
    early = torch.load(lab.run / "checkpoints/offline.ckpt", weights_only=True)["state_dict"]
    assert lab.resume(interrupt("SIGTERM", "online", 3)) == 143
    assert lab.resume(CALM) == 0
    assert lab.outcome() == finished("Tank", *encoder).outcome()
    for layer, learns in (("frozen", False), ("rest.2", True)):
        name = f"network.encoder.{layer}.weight"
        moved = lab.outcome()["offline"][name] != early[f"policy.{name}"].numpy().tobytes()
        assert moved == learns


def test_a_phase_that_a_callback_ended_stays_ended(lab):
    assert lab.train("Tank", "online.queries=0", interrupt("should_stop", "offline", 7)) == 0
    before = lab.files()[lab.run / "policies/offline.pt"]
    (lab.run / "policies/offline.pt").unlink()
    assert lab.resume(CALM) == 0
    assert lab.json("results.json")["offline"]["steps"] == 7
    assert lab.files()[lab.run / "policies/offline.pt"] == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "already in use"),
        (["resume=true", "offline.lr=0.5"], "cannot resume with 0.5"),
        (["resume=true", "online.queries=3"], "12 are already spent"),
        (["experiment=again"], "cannot resume with 7"),
    ],
)
def test_a_used_folder_is_never_overwritten(settings, message, lab, finished, capsys):
    shutil.copytree(finished("Tank").run, lab.run)
    (lab.path / "conf/experiment").mkdir(parents=True)
    (lab.path / "conf/experiment/again.yaml").write_text("resume: true\nseed: 7\n")
    before = lab.files()
    assert lab.train("Tank", *settings) == 2
    assert message in capsys.readouterr().err
    assert lab.files() == before


@pytest.mark.parametrize("resume", ["false", "true"])
def test_a_folder_of_other_files_is_left_alone(resume, lab, capsys):
    lab.run.mkdir()
    (lab.run / "thesis.tex").write_text("draft")
    assert lab.train("Tank", f"resume={resume}") == 2
    assert "holds other files" in capsys.readouterr().err
    assert list(lab.files().values()) == [b"draft"]


def test_two_commands_cannot_share_a_folder(lab, finished, capsys):
    from pgo2_lightning.runs.folder import RunFolder

    shutil.copytree(finished("Tank").run, lab.run)
    with RunFolder(lab.run).locked():
        assert lab.resume("online.queries=13") == 2
    assert "Another command" in capsys.readouterr().err


def test_resuming_nothing_is_refused(lab, capsys):
    assert lab.resume() == 2
    assert "no run to resume" in capsys.readouterr().err
    assert not lab.run.exists()


@pytest.mark.parametrize(
    ("task", "step", "first"),
    [("Dial", 6, 0), ("Pictures", 6, 0), ("Pictures", 14, 0), ("Pictures", 18, 11)],
)
def test_a_dueling_critic_resumes_bit_for_bit_in_any_stage(task, step, first, lab, finished):
    settings = f"task=lab_tasks.{task}", "algo.backup=in_sample", "online.queries=2"
    settings += "model.conv_channels=[4]", "model.conv_features=8"
    settings += f"algo.value_steps={first}", f"algo.weight_decay={first}"
    stop(lab, "grid", "SIGINT", interrupt("SIGINT", "offline", step), *settings)
    assert lab.resume(CALM) == 0
    assert lab.outcome() == finished("grid", *settings).outcome()
