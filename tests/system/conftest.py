import json
import multiprocessing
import sys
from contextlib import chdir
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pgo2_lightning.cli.main import main

USER = Path(__file__).parent / "user"
TINY = """offline.steps=12 offline.batch_size=16 algo.target_period=4 run.checkpoint_every=5
online.queries=12 online.fit_steps=4 online.metric_updates=1 online.anchors=200 online.shortlist=4
model.width=16 model.metric_width=8 model.convex_width=8 model.embedding_size=4
metric.batch_size=8 metric.updates=1 solver.iterations=3 solver.train_iterations=2
evaluation.episodes=0 evaluation.max_steps=2 report.every=4 report.progress=false
report.plots=false online.guard=false online.final_fit=td online.strategy=pseudometric
dynamics.policy_steps=0 task.restore_state=true""".split()  # noqa: SIM905


class Lab:
    """A working directory in which to run the command. The run's folder is `run`."""

    def __init__(self, path, task):
        self.path, self.task, self.run = path, task, path / "run"

    def settings(self, task):
        """A tiny run whose final fit always trains, and whose policy is always adopted."""
        return [*TINY, *self.task(task), "run.dir=run"]

    def command(self, *arguments):
        with chdir(self.path):
            return main(list(arguments))

    def train(self, task, *settings):
        return self.command("train", *self.settings(task), *settings)

    @staticmethod
    def ctrl_c(phase, step):
        """The setting that interrupts a run there."""
        spec = f"_target_:lab_parts.Interrupt,how:SIGINT,phase:{phase},step:{step}"
        return f"callbacks.stop={{{spec}}}"

    def resume(self, *settings):
        return self.command("train", "run.dir=run", "resume=true", *settings)

    def start(self, function, *arguments):
        """In a process of its own, forked from one that has done the slow imports."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pgo2_lightning.runs.training", "torch._dynamo"])
        process = context.Process(target=function, args=(self.path, *arguments))
        process.start()
        return process

    def wait(self, process):
        process.join(300)
        process.kill()
        return process.exitcode

    def train_apart(self, task, *settings):
        arguments = ["train", *self.settings(task), *settings]
        status = self.wait(self.start(import_module("lab_process").run, arguments))
        return status, (self.path / "output.txt").read_text()

    def json(self, name):
        return json.loads((self.run / name).read_text())

    def lines(self, name):
        return [json.loads(line) for line in (self.path / name).read_text().splitlines()]

    def steps(self):
        """What the environment was asked, in order."""
        tally = self.path / "steps.txt"
        return tally.read_text().splitlines() if tally.exists() else []

    def files(self):
        return {path: path.read_bytes() for path in self.run.rglob("*") if path.is_file()}

    def outcome(self):
        """Everything that a resumed run has to reproduce, bit for bit."""
        current = self.json("policies/history.json")["current"]
        names = {
            "offline": "policies/offline.pt",
            "metric": "checkpoints/online.pt",
            "current": f"policies/{current}.pt",
        }
        found = {"journal": self.json("journal.json"), "results": self.json("results.json")}
        assert found["results"]["online"].pop("policy") == current
        for part, name in names.items():
            weights = torch.load(self.run / name, weights_only=True)["weights"]
            found[part] = {key: value.numpy().tobytes() for key, value in weights.items()}
        return found

    def events(self):
        return EventAccumulator(str(self.run / "tensorboard")).Reload()


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory):
    sys.path.append(str(USER))
    logs = tmp_path_factory.mktemp("logs")

    @cache
    def task(name):
        if name == "grid":
            return []
        log, env_id = logs / f"{name}.hdf5", f"lab_envs:{name}-v0"
        with chdir(logs):
            assert main(["collect", env_id, "--steps=400", f"--out={log}"]) == 0
        return ["task=custom", f"task.env_id={env_id}", f"data.path={log}"]

    return lambda: Lab(tmp_path_factory.mktemp("lab"), task)


@pytest.fixture
def lab(new_lab):
    return new_lab()


@pytest.fixture(scope="session")
def finished(new_lab):
    """An uninterrupted run, made once. Tests must leave it as it is."""

    @cache
    def run(task, *settings):
        lab = new_lab()
        assert lab.train(task, *settings) == 0
        return lab

    return run
