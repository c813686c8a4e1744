"""What reaches the terminal."""

import errno
import json
import os
import shlex
import sys

import pytest
from tqdm import tqdm

from pgo2_lightning.cli.terminal import escaping
from pgo2_lightning.files import write_json

NAME = "obs_\x1b]0;title\x07\x9b2J\u202e"


def test_a_columns_control_characters_are_escaped_and_json_keeps_them(lab, capsys):
    rows = "".join(f"{i % 7},{i % 2},{i % 3}\n" for i in range(30))
    (lab.path / "log.csv").write_text(f"{NAME},action,reward\n{rows}", encoding="utf-8")
    assert lab.command("inspect", "log.csv") == 0
    assert lab.command("inspect", f"{NAME}.csv") == 2
    for text in capsys.readouterr():
        assert r"obs_\x1b]0;title\x07\x9b2J\u202e" in text and "\x1b" not in text
    assert lab.command("inspect", "log.csv", "--json") == 0
    assert json.dumps(NAME) in json.dumps(json.loads(capsys.readouterr().out))


def test_only_a_progress_bar_returns_the_cursor(capsys):
    with escaping():
        print("\rfile", file=sys.stderr)
        tqdm(total=1, desc="bar").close()
    assert capsys.readouterr().err.startswith("\\rfile\n\rbar")


def test_a_traceback_is_escaped(capsys, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(ValueError) as caught, escaping():
        raise ValueError(NAME)
    sys.excepthook(caught.type, caught.value, caught.tb)
    assert r"ValueError: obs_\x1b]0" in capsys.readouterr().err


def test_a_hint_survives_the_shell(lab, capsys):
    (run := lab.path / "a b; c").mkdir()
    (run / "config.yaml").touch()
    assert lab.command("status", run.name) == 2
    hint = capsys.readouterr().err.partition("with: ")[2]
    assert shlex.split(hint) == ["pgo2", "train", "run.dir=a b; c", "resume=true"]


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError) as caught:
        write_json(tmp_path / "journal.json", {})
    assert (caught.value.errno, caught.value.filename) == (
        errno.ENOSPC,
        str(tmp_path / "journal.json"),
    )
