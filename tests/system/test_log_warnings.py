import json

from pgo2_lightning.cli.main import main


def test_train_and_evaluate_say_that_no_episode_is_marked_terminal(tmp_path, capsys):
    rows = [f"{e},{t},{t % 2},-1" for e in range(12) for t in range(5 + 3 * e)]
    log, run = tmp_path / "log.csv", tmp_path / "run"
    log.write_text("\n".join(["episode,obs_0,action,reward", *rows]))
    task = "task=custom", f"data.path={log}", "task.action_count=2"
    quick = "offline.steps=2", "report.plots=false", "report.progress=false"
    assert main(["train", *task, *quick, f"run.dir={run}"]) == 0
    assert "none is terminal" in capsys.readouterr().out
    assert main(["evaluate", str(run), "--json"]) == 0
    assert "none is terminal" in " ".join(json.loads(capsys.readouterr().out)["warnings"])
