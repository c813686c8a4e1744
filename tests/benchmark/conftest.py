import json
import os
import subprocess
import sys
from contextlib import chdir

import pytest

from pgo2_lightning.cli.main import main

GRID = """
tasks: [gridworld]
methods:
  bcq: {}
  bc: {}
  td3bc: {}
  "=1+1 | <b>_&": {algo: mine.Mine}
budgets: [2, 4]
seeds: [100, 101]
settings:
  offline: {steps: 16, batch_size: 8}
  model.width: 8
  task.log_rows: 500
  online.updates_per_query: 1
  evaluation: {max_starts: 2, max_steps: 10}
"""
MINE = """
import os, pathlib, signal, time
from pgo2_lightning.algorithms.bc import BC

class Mine(BC):
    def update(self, batch, noise, step):
        with open("updates.txt", "a") as tally:
            print(self.given.seed, step, file=tally)
        order = pathlib.Path(f"at-{self.given.seed}-{step}")
        if order.exists():
            action = order.read_text()
            order.unlink()
            if action == "raise":
                raise RuntimeError("out of luck")
            if action == "kill all":
                os.killpg(0, signal.SIGKILL)
            if action == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            os.kill(os.getpgid(0), signal.SIGTERM)  # the command, which leads the group
            time.sleep(3)
        return super().update(batch, noise, step)
"""


class Bench:
    """A user's folder, with a grid and a method of their own."""

    def __init__(self, path):
        self.path, self.out = path, path / "out"
        (path / "grid.yaml").write_text(GRID)
        (path / "mine.py").write_text(MINE)

    def run(self, *arguments):
        """In a process group of its own, which `Mine` may kill."""
        command = [sys.executable, "-m", "pgo2_lightning", "benchmark", "grid.yaml", *arguments]
        return subprocess.run(
            [*command, "--out", "out", "--workers", "2"],
            cwd=self.path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(self.path), *sys.path])},
            capture_output=True,
            text=True,
            timeout=600,
            start_new_session=True,
        )

    def call(self, *arguments):
        with chdir(self.path):
            return main(["benchmark", *arguments])

    def cells(self):
        """Every record, less its timing."""
        found = {}
        for path in (self.out / "results").rglob("*.json"):
            run = json.loads(path.read_text())
            for stage, cell in run["cells"].items():
                cell.pop("cpu_seconds", None)
                found[run["method"], run["seed"], stage] = cell
        return found

    def updates(self):
        return (self.path / "updates.txt").read_text().splitlines()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="package")
def whole(tmp_path_factory):
    """The grid, run once. Tests must leave it as it is."""
    bench = Bench(tmp_path_factory.mktemp("whole"))
    done = bench.run()
    assert done.returncode == 0, done.stdout + done.stderr
    return bench
