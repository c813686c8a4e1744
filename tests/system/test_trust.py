"""A run from someone else imports nothing but the package's classes until the user trusts it."""

import shutil
import sys

import pytest
import torch
import yaml

from pgo2_lightning import UserError, load_dynamics, load_policy, trust
from pgo2_lightning.runs.compose import load_config, save_config
from pgo2_lightning.runs.settings import assign
from pgo2_lightning.tasks.snapshots import restore_snapshot

THEIRS = """
from pathlib import Path

import gymnasium as gym
import torch

from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.algorithms.bc import BC

Path(__file__).with_name("imported").touch()


class Encoder(torch.nn.Flatten):
    def __init__(self, shape, note=""):
        super().__init__()


class Own(ActorPolicy):
    pass


class Method(BC):
    def __init__(self, setup):
        super().__init__(setup)
        self.policy.__class__ = Own
"""
QUICK = "online.queries=2", "offline.steps=4"
RESUME = "train", "run.dir=run", "resume=true", "online.queries=3"
ASK = "ask", "run", "--obs=0,0"


@pytest.fixture
def imported(lab, monkeypatch):
    """Whether the stranger's module, which lies in the working directory, has been imported."""
    (lab.path / "theirs.py").write_text(THEIRS)
    monkeypatch.syspath_prepend(lab.path)
    yield (lab.path / "imported").exists
    sys.modules.pop("theirs", None)


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """Go to another machine."""

    def go():
        monkeypatch.setenv("PGO2_TRUST", str(tmp_path_factory.mktemp("trust")))
        monkeypatch.setattr(trust, "_vouched", set())

    return go


@pytest.fixture
def forge(lab, finished):
    """A copy of one of our own runs, with these settings written into it."""
    shutil.copytree(finished("Tank", *QUICK).run, lab.run)

    def write(settings):
        config = load_config(lab.run / "config.yaml")
        for key, value in settings.items():
            assign(config, key, value)
        save_config(config, lab.run / "config.yaml")

    write({"online.queries": 3})
    return write


@pytest.mark.parametrize(
    ("settings", "command"),
    [
        ({"online.strategy": "theirs.X"}, ASK),
        ({"online.strategy": {"_target_": "theirs:X"}}, ("adapt", "run")),
        ({"online.strategy": "pgo2_lightning.plugins.import_module"}, ASK),
        ({"online.strategy": "pgo2_lightning.files:os.system"}, ASK),
        ({"online.strategy": "pgo2_lightning.__main__.main"}, ASK),
        ({"task.env_id": "theirs:Tank-v0"}, ("evaluate", "run", "--method=rollouts")),
        ({"task.env_id": "theirs:Tank-v0"}, RESUME),
        ({"task.env_id": "Hopper-v5", "task.env_kwargs": {"xml_file": "./plugin.xml"}}, RESUME),
        ({"task.env_kwargs": {"broken_at": 99}}, RESUME),
        ({"task.name": "theirs.X", "task.env_id": None}, ("evaluate", "run")),
        ({"algo.name": "theirs.Method"}, RESUME),
        ({"algo.name": "dagger", "algo.expert": "pgo2_lightning.cli.main.main"}, RESUME),
        ({"model.encoder": "theirs.Encoder"}, RESUME),
        ({"datamodule": "theirs.X"}, RESUME),
        ({"callbacks.x": "theirs.X"}, RESUME),
        ({"callbacks.x": "theirs.X"}, (*RESUME, "callbacks.x.every=2")),
    ],
)
def test_a_name_in_a_config_is_refused(settings, command, forge, imported, lab, capsys):
    forge(settings)
    assert lab.command(*command) == 2
    assert capsys.readouterr().err.endswith("If you trust that code: pgo2 trust run\n")
    assert not imported()


@pytest.mark.parametrize("part", ["kind", "encoder"])
def test_a_name_in_a_policy_is_refused_by_every_reader(part, forge, imported, lab, capsys):
    for path in lab.run.glob("policies/*.pt"):
        content = torch.load(path)
        (content if part == "kind" else content["model"])[part] = "theirs.Encoder"
        torch.save(content, path)
    for load in (load_policy, load_dynamics):
        with pytest.raises(UserError, match="not trusted"):
            load(lab.run)
    borrow = "train", *lab.settings("Tank"), *QUICK, "offline.from_run=run", "run.dir=next"
    for command in (ASK, RESUME, borrow, ("evaluate", "run"), ("export", "run", "--out=p.pt2")):
        assert lab.command(*command) == 2
        assert "pgo2 trust run" in capsys.readouterr().err
    assert not imported()


def test_the_packages_own_class_and_a_plain_gymnasium_id_need_no_trust(forge, elsewhere, lab):
    forge({"online.strategy": "pgo2_lightning.queries.strategies.Random"})
    forge({"task.env_id": "MountainCarContinuous-v0", "task.env_kwargs": {"goal_velocity": 0.1}})
    elsewhere()
    assert lab.command(*ASK) == 0
    (lab.run / "spaces.json").unlink()  # the environment's own action space is then used
    assert lab.command("evaluate", "run", "--method=rollouts") == 0


def test_a_run_is_trusted_where_it_was_trained_or_on_request(imported, elsewhere, lab, capsys):
    own = "algo=theirs.Method", "model.encoder=theirs.Encoder", "model.encoder.note=mine"
    elsewhere()
    assert lab.train("Tank", *QUICK, *own, "callbacks.x=lab_parts.LogStep") == 0
    lab.run.rename(moved := lab.path / "a b")
    assert type(load_policy(moved)).__name__ == "Own"

    elsewhere()
    resume = "train", "run.dir=a b", "resume=true", "online.queries=3"
    assert lab.command("trust", "a b", "--show") == 0
    assert (
        "Not trusted: model.encoder: 'theirs.Encoder' with {'note': 'mine'}"
        in capsys.readouterr().out
    )
    assert lab.command(*resume) == 2
    assert "pgo2 trust 'a b'" in capsys.readouterr().err
    assert lab.command("trust", "a b") == 0
    assert lab.command(*resume) == 0

    config = yaml.safe_load((moved / "config.yaml").read_text())
    config["algo"]["options"] = {"load": "their.pickle"}
    (moved / "config.yaml").write_text(yaml.safe_dump(config))
    assert lab.command(*resume) == 2
    assert "their.pickle" in capsys.readouterr().err


def test_a_home_that_cannot_be_written_does_not_stop_training(lab, monkeypatch, caplog):
    (lab.path / "file").touch()
    monkeypatch.setenv("PGO2_TRUST", str(lab.path / "file" / "trusted"))
    monkeypatch.setattr("tempfile.tempdir", str(lab.path))
    assert lab.train("Tank", *QUICK) == 0
    assert caplog.text.count("for this command only") == 1


def test_nothing_is_imported_from_inside_the_run(forge, lab, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    lab.path = lab.run
    assert lab.command("status", ".") == 0
    assert str(lab.run) not in sys.path


@pytest.mark.parametrize("attribute", ["__class__", "tofile"])
def test_a_journal_cannot_reach_what_it_likes_by_attribute(attribute):
    class Env:
        unwrapped = property(lambda self: self)

    name = f"{Env.__module__}.{Env.__qualname__}"
    walk = ["method", ["array", "<f4", [0], ""], attribute]
    assert not restore_snapshot(Env(), ["object", name, {"act": walk}])
