"""Write three small runs as the installed release stores them: `python write_run.py formatN.zip`.

Two are campaigns under way, one with the default online phase. One was stopped offline.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from lightning import Callback

from pgo2_lightning import QueryCampaign, load_policy
from pgo2_lightning.cli.main import main

SETTINGS = """train task=custom data.path=log.csv task.action_low=-1 task.action_high=1
offline.steps=12 offline.batch_size=16 algo.target_period=4 algo.backup=in_sample online.fit_steps=4
model.width=8 model.metric_width=4 model.convex_width=4 model.embedding_size=2 metric.batch_size=8
online.guard=false online.final_fit=td report.plots=false""".split()  # noqa: SIM905
PROBES = [[-1.0], [0.3], [2.0]]


class Stop(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if batch.step == 5:
            os.kill(os.getpid(), signal.SIGINT)


def write():
    rng, level, rows = np.random.default_rng(0), 0.0, ["obs_level,action,reward"]
    for push in rng.uniform(-1, 1, 120):
        rows.append(f"{level:.4f},{push:.4f},{-(level**2):.4f}")
        level = 0.9 * level + push / 2
    Path("log.csv").write_text("\n".join(rows))
    assert main([*SETTINGS, "run.dir=stopped", "callbacks.stop=write_run.Stop"]) == 130
    assert main([*SETTINGS, "run.dir=campaign"]) == 0
    expected = {"offline": load_policy("campaign").act(PROBES).tolist()}
    campaign = QueryCampaign("campaign")
    for number in (1, 2, 3):
        campaign.ask([number / 2])
        campaign.tell(number, reward=-number, next_observation=[number / 3])
    campaign.adapt()
    expected |= {"adapted": load_policy("campaign").act(PROBES).tolist(), "probes": PROBES}
    assert main([*SETTINGS, "online.guard=true", "online.final_fit=lessons", "run.dir=usual"]) == 0
    campaign, level = QueryCampaign("usual"), 1.0
    for number in range(1, 11):  # the push is now reversed
        push = campaign.ask([level]).action[0]
        campaign.tell(number, -(level**2), [level := 0.9 * level - push / 2])
    Path("expected.json").write_text(json.dumps(expected))
    for run in ("stopped", "campaign", "usual"):
        shutil.rmtree(f"{run}/tensorboard")  # its file names hold the host's


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write()
        shutil.make_archive(str(target), "zip")
