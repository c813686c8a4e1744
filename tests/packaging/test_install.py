"""The distribution, installed from a wheel and from a git URL, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--quiet")
WITNESS = """
import json, pathlib, sys
from lightning import Callback

class Witness(Callback):
    def on_train_end(self, trainer, module):
        files = [m.__file__ for n, m in list(sys.modules.items()) if n.startswith("pgo2_lightning")]
        pathlib.Path("imported.json").write_text(json.dumps(files))
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A committed copy of the working tree, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pgo2_lightning", "callbacks", "datamodules", "conf"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore"):
        shutil.copy(path, copy)
    # Under a git hook, the caller's GIT_DIR would send these commands to the real repository.
    git = {"cwd": copy, "env": {"PATH": os.environ["PATH"]}}
    call("git", "init", **git)
    call("git", "add", ".", **git)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    call("git", *author, "commit", "-m", "Copy", **git)
    return copy


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def installed(request, repository, tmp_path_factory):
    pip, folder = (sys.executable, "-m", "pip"), tmp_path_factory.mktemp(request.param)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(*pip, "wheel", *OFFLINE, "--wheel-dir", folder, repository)
        (source,) = folder.glob("pgo2_lightning-*-py3-none-any.whl")
    call(*pip, "install", *OFFLINE, "--no-compile", "--target", folder / "site", source)
    return folder / "site"


def test_it_holds_the_whole_package_and_none_of_the_examples(installed, repository):
    def files(root):
        package = (root / "pgo2_lightning").rglob("*.*")
        return {path.relative_to(root) for path in package if path.suffix != ".pyc"}

    assert files(installed) == files(repository)
    top = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert top == {"bin", "pgo2_lightning"}


def test_the_installed_command_trains_with_a_users_config_and_callback(installed, tmp_path):
    (tmp_path / "mine.py").write_text(WITNESS)
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "config.yaml").write_text("callbacks: {witness: mine.Witness}")
    tiny = ("offline.steps=10", "online.queries=2", "online.fit_steps=2", "report.plots=false")
    environment = os.environ | {"PYTHONPATH": str(installed)}
    call(installed / "bin" / "pgo2", "train", *tiny, cwd=tmp_path, env=environment)

    (results,) = tmp_path.glob("runs/*/results.json")
    assert json.loads(results.read_text())["online"]["queries"] == 2
    # An editable install in the same environment would quietly supply any missing module.
    imported = json.loads((tmp_path / "imported.json").read_text())
    assert imported and all(Path(file).is_relative_to(installed) for file in imported)
