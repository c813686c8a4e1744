"""Every method and domain on a GPU. test_graphs.py and test_ranks.py have GPU tests too."""

import os
import subprocess
import sys

import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.algorithms.registry import ALGORITHMS

pytestmark = pytest.mark.gpu

GPU = "trainer.accelerator=gpu"
TABULAR = "vi_lcb", "q_lcb"
ASKING = [name for name, entry in ALGORITHMS.items() if entry.queries != "nothing"]
ASKING.remove("dagger")
LESSONS = "online.final_fit=lessons online.guard=true"
SMALL = "task.log_rows=700 model.conv_channels=[4,4] model.conv_features=16"
CASES = [
    *(f"task=lab_tasks.Dial algo={name}" for name in ASKING if name not in (*TABULAR, "lspi")),
    *(f"task=lab_tasks.Chain algo={name}" for name in ASKING if ALGORITHMS[name].discrete),
    *(f"task=lab_tasks.Pictures algo={name}" for name in ("cql", "ploff", "o2rl", "pgo2_paper")),
    "task=lab_tasks.Chain task.shift=skilled algo=dagger algo.expert=lab_tasks.always_left",
    *(f"task=lab_tasks.Dial online.strategy={way}" for way in ("q_greedy", "random", "euclidean")),
    "task=lab_tasks.Dial online.control=true",
    f"task=gridworld {LESSONS}",
    *(f"task={task} {SMALL} {LESSONS}" for task in ("maze2d", "walker2d", "power", "breakout")),
]


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumed_among_its_queries_ends_with_the_same_policy(case, new_lab):
    settings = GPU, "evaluation.max_starts=1", "online.updates_per_query=2", *case.split()
    whole, stopped = new_lab(), new_lab()
    assert whole.train("grid", *settings) == 0
    assert stopped.train("grid", *settings, stopped.ctrl_c("online", 5)) == 130
    assert stopped.resume("callbacks.stop=null", "report.plots=true") == 0
    assert stopped.json("results.json") == whole.json("results.json")
    ours, theirs = (load_policy(lab.run).state_dict() for lab in (stopped, whole))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.parametrize("phase", ["offline", "online"])
@pytest.mark.parametrize("algo", ["pgo2", "cql"])
def test_a_run_begun_on_a_gpu_ends_on_a_machine_without_one(algo, phase, lab):
    assert lab.train("grid", GPU, f"algo={algo}", lab.ctrl_c(phase, 6)) == 130
    command = [sys.executable, "-m", "pgo2_lightning", "train", "run.dir=run", "resume=true"]
    command += "callbacks.stop=null", "trainer.accelerator=cpu"
    subprocess.run(command, cwd=lab.path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    assert lab.json("results.json")["online"]["queries"] == 12
