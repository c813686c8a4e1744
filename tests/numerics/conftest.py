import numpy as np
import pandas as pd
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.pgo2 import PGO2Network


@pytest.fixture(scope="session")
def random_network():
    """A float64 network of 3 state columns, with every weight disturbed and then scaled."""

    def make(seed, action_size, scale=1.0, pull=0.0, discrete=False, **shapes):
        torch.manual_seed(seed)
        small = {"width": 16, "metric_width": 16, "convex_width": 8, "embedding_size": 4}
        small |= {"dueling": False}
        network = PGO2Network((3,), action_size, discrete, ModelConfig(**small | shapes)).double()
        # The initial weights keep some terms near zero, where a wrong sign would not show.
        for parameter in network.requires_grad_(False).parameters():
            parameter.add_(0.2 * torch.randn_like(parameter)).mul_(scale)
        network.pull.fill_(pull)
        return network

    return make


@pytest.fixture(scope="session")
def make_log():
    def make(rewards, terminated=(), truncated=(), observations=None, actions=None, after=None):
        rows = np.arange(len(rewards))
        states = np.float32(rows if observations is None else observations).reshape(len(rows), -1)
        return Transitions(
            observations=states,
            actions=np.zeros_like(rows) if actions is None else np.asarray(actions),
            rewards=np.float32(rewards),
            next_observations=states if after is None else np.float32(after).reshape(states.shape),
            terminated=np.isin(rows, terminated),
            truncated=np.isin(rows, truncated),
        )

    return make


@pytest.fixture(scope="session")
def train_offline(tmp_path_factory):
    """The policy that `pgo2 train` learns from a table's columns."""

    def train(columns, settings):
        folder = tmp_path_factory.mktemp("offline")
        pd.DataFrame(columns).to_csv(folder / "log.csv", index=False)
        paths = [f"--conf={folder}", f"data.path={folder / 'log.csv'}", f"run.dir={folder / 'run'}"]
        quiet = ["task=custom", "report.progress=false", "report.plots=false"]
        assert main(["train", *paths, *quiet, *settings.split()]) == 0
        return load_policy(folder / "run").requires_grad_(False)

    return train
