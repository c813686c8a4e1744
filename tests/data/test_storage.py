import subprocess
import sys
from dataclasses import replace

import pytest

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.data import storage
from pgo2_lightning.data.storage import open_log, save_log


@pytest.fixture
def log(table):
    return load_transitions(table("obs °C,action,reward,done\n0.1,2,3,1\n4,5,6,0\n7,8,9,0\n"))


def test_a_saved_log_comes_back_whole(log, tmp_path, assert_same):
    save_log(log, tmp_path / "copy.npz")
    copy = open_log(tmp_path / "copy.npz")
    assert_same(copy, log)
    assert (copy.observation_names, copy.action_names) == (("obs °C",), ("action",))
    assert (copy.source, copy.notes, copy.source_rows.tolist()) == (log.source, log.notes, [2, 3])
    save_log(replace(log, source_rows=None), tmp_path / "copy.npz")
    assert open_log(tmp_path / "copy.npz").source_rows is None


def test_a_newer_or_damaged_copy_is_refused(log, tmp_path, monkeypatch):
    path = tmp_path / "copy.npz"
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_FORMAT", 2)
        save_log(log, path)
    with pytest.raises(UserError, match="Upgrade"):
        open_log(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match="damaged"):
        open_log(path)


def test_the_modules_that_ask_needs_import_nothing_slow():
    script = (
        "import sys, pgo2_lightning.data.storage, pgo2_lightning.data.config;"
        "print({'pandas', 'h5py', 'pyarrow', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
