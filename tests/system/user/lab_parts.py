"""A user's callbacks, strategies, encoder and DataModule."""

import hashlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import torch
from lightning import Callback
from torch import nn

from pgo2_lightning import UserError
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.queries.strategies import QueryStrategy

GROUPS = ("shared", "q", "phi", "psi", "prior")


def digest(tensors):
    parts = (tensor.detach().cpu().numpy().tobytes() for tensor in tensors)
    return hashlib.sha256(b"".join(parts)).hexdigest()


class Interrupt(Callback):
    """During that step, signals its own process, raises, or asks the Trainer to stop."""

    def __init__(self, how, phase, step, rank=0, times=1):
        self.how, self.where, self.times = how, (phase, step, rank), times

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if (module.phase, batch.step + 1, trainer.global_rank) != self.where:
            return
        if self.how == "error":
            raise UserError("The valve is stuck.")
        if self.how == "should_stop":
            trainer.should_stop = True
            return
        for _ in range(self.times):
            signal.raise_signal(getattr(signal, self.how))


class Watch(Callback):
    """After each step, a line in watch-RANK.jsonl."""

    def on_train_start(self, trainer, module):
        self.before = self.digests(module)

    def digests(self, module):
        network = module.policy.network
        found = {name: digest(network.group(name)) for name in GROUPS}
        if module.phase == "offline":
            found["target"] = digest(module.target.parameters())
        return found

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        now = self.digests(module)
        line = {
            "pid": os.getpid(),
            "phase": module.phase,
            "step": batch.step + 1,
            "global_step": trainer.global_step,
            "changed": sorted(name for name in now if now[name] != self.before[name]),
            "weights": digest(module.policy.state_dict().values()),
            "device": module.device.type,
        }
        if module.phase == "offline":
            line["rows"] = batch.stack.rows[batch.rows].tolist()
        self.before = now
        with Path(f"watch-{trainer.global_rank}.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")


class CompareSearches(Callback):
    """Before each metric update, equation 3 over the shards and over the whole index."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if module.phase != "online":
            return
        learner = module.learner
        index, observation = learner.anchors, learner.queries[-1].observation
        shards = index.rank_count
        sharded = learner.propose(observation)
        index.shard(0, 1)
        whole = learner.propose(observation)
        index.shard(trainer.global_rank, trainer.world_size)
        with Path(f"search-{trainer.global_rank}.jsonl").open("a") as file:
            file.write(json.dumps([shards, sharded[:3], whole[:3]]) + "\n")


class LogStep(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.log(f"mine/{module.phase}", float(batch.step + 1))


class KeepsAnArray(Callback):
    def state_dict(self):
        return {"seen": np.zeros(3)}


class Constant(QueryStrategy):
    def __init__(self, action):
        self.action = action

    def choose(self, context):
        return self.action


class Encoder(nn.Module):
    """With a frozen layer, and with layers that act differently in training mode."""

    def __init__(self, shape, size=5):
        super().__init__()
        self.frozen = nn.Linear(shape[0], size).requires_grad_(False)
        self.rest = nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(0.5), nn.Linear(size, size))

    def forward(self, states):
        return self.rest(self.frozen(states))


class FirstRows(OfflineDataModule):
    def __init__(self, log, rows=10, stop=False):
        super().__init__(log)
        self.rows, self.stop = rows, stop

    def train_dataloader(self):
        if self.stop:
            signal.raise_signal(signal.SIGTERM)
        return super().train_dataloader()

    def sample_rows(self, count, generator):
        return torch.randint(self.rows, (count,), generator=generator)


class WatchAll(Callback):
    """After each step, a digest of every tensor of the method, in the run's all-RANK.txt."""

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        method = getattr(getattr(module, "learner", None), "algorithm", module)
        with (Path(trainer.default_root_dir) / f"all-{trainer.global_rank}.txt").open("a") as file:
            file.write(f"{module.phase} {digest(method.state_dict().values())}\n")
