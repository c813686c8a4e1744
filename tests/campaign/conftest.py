import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from pgo2_lightning import QueryCampaign
from pgo2_lightning.cli.main import main

TINY = [
    "offline.steps=20",
    "online.fit_steps=5",
    "solver.iterations=3",
    "online.strategy=pseudometric",
    "online.anchors=100",
    "online.shortlist=4",
    "report.progress=false",
    "report.plots=false",
]


@pytest.fixture(scope="session")
def train_tiny():
    def train(folder, *settings):
        assert main(["train", *TINY, *settings, f"run.dir={folder}"]) == 0
        return folder

    return train


def _train_on_table(train_tiny, folder, actions, *settings):
    """200 rows under a title and a header, so that row numbers are not indices."""
    random = np.random.default_rng(0)
    lines = ["Tank 7", f"level,heat,{','.join(actions)},reward"]
    for row in zip(*actions.values(), strict=True):
        level, heat = random.normal(500, 30), random.normal(-5, 2)
        lines.append(f"{level:.1f},{heat:.2f},{','.join(map(str, row))},{-abs(level - 500):.1f}")
    (folder / "log.csv").write_text("\n".join(lines))
    return train_tiny(
        folder / "run",
        *("task=custom", f"data.path={folder / 'log.csv'}", "online.queries=4"),
        *("data.columns.observations=[level,heat]", f"data.columns.actions=[{','.join(actions)}]"),
        *settings,
    )


@pytest.fixture(scope="session")
def trained_box(train_tiny, tmp_path_factory):
    """Its guard is off, so every update is accepted."""
    random = np.random.default_rng(1)
    actions = {"valve": random.integers(0, 101, 200), "trim": random.integers(-9, 10, 200) / 100}
    return _train_on_table(
        train_tiny,
        tmp_path_factory.mktemp("box"),
        actions,
        *("task.action_low=[0,-0.1]", "task.action_high=[100,0.1]"),
        *("online.final_fit=td", "online.guard=false"),
    )


@pytest.fixture(scope="session")
def trained_discrete(train_tiny, tmp_path_factory):
    actions = {"pumps": np.random.default_rng(1).integers(0, 5, 200)}
    folder = tmp_path_factory.mktemp("discrete")
    return _train_on_table(train_tiny, folder, actions, "task.action_count=5")


@pytest.fixture
def run(trained_box, tmp_path):
    return shutil.copytree(trained_box, tmp_path / "my run")


@pytest.fixture
def discrete_run(trained_discrete, tmp_path):
    return shutil.copytree(trained_discrete, tmp_path / "discrete")


@pytest.fixture
def campaign(run):
    return QueryCampaign(run)


@pytest.fixture
def spend(campaign):
    """Record further queries, without the wait for `ask`."""

    def spend(count=1):
        for _ in range(count):
            number = campaign.status().used + 1
            state = [480 + number, -5]
            campaign.tell(number, -number, [490, -4], observation=state, action=[10 * number, 0])

    return spend


@pytest.fixture
def pgo2(capsys):
    def call(*arguments):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        answer = json.loads(out) if "--json" in arguments and status == 0 else None
        return SimpleNamespace(status=status, out=out, err=err, json=answer)

    return call
