from pathlib import Path

import pytest

from pgo2_lightning.cli.main import main

CONF = Path(__file__).parents[2] / "conf"


@pytest.fixture(scope="session")
def train():
    """`python train.py experiment=smoke ...`, in this process. Returns the exit status."""

    def run(folder, *settings):
        quick = ["experiment=smoke", "report.progress=false", "report.plots=false"]
        return main(["train", f"--conf={CONF}", f"run.dir={folder}", *quick, *settings])

    return run
