import lightning as L
import numpy as np
import pandas as pd
import pytest

import pgo2_lightning as pgo2

SMALL = {"width": 16, "metric_width": 8, "convex_width": 8, "embedding_size": 4}


def plant_rows(discrete):
    """A level that a valve moves, and that should rest at 50. The log tries every setting."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(30):
        level = rng.uniform(20, 80)
        for _ in range(20):
            action = rng.integers(3) if discrete else rng.uniform(0, 100)
            after = level + (action - 1) * 8 if discrete else level + (action - 50) / 5
            rows.append((episode, level, action, -abs(after - 50) / 10))
            level = after
    return pd.DataFrame(rows, columns=["episode", "obs_level", "action", "reward"])


@pytest.fixture(scope="session")
def frame():
    return plant_rows(discrete=False)


@pytest.fixture(scope="session")
def new_data():
    logs = {kind: pgo2.load_transitions(plant_rows(kind)) for kind in (False, True)}

    def make(discrete=False, **options):
        actions = {"action_count": 3} if discrete else {"action_low": 0, "action_high": 100}
        return pgo2.OfflineDataModule(logs[discrete], **actions, **options)

    return make


@pytest.fixture(scope="session")
def small():
    return {"model": SMALL, "batch_size": 16, "target_period": 4, "metric": {"batch_size": 8}}


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    bare = {"logger": False, "enable_checkpointing": False}
    return lambda **arguments: L.Trainer(**quiet | bare | arguments)
